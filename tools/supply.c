// SPDX-License-Identifier: GPL-2.0
/* Gets a page's rules from the cache or from its image's parser, and waits for none of them. */
#include <errno.h>
#include <string.h>
#include <syslog.h>

#include "backlog.h"
#include "cache.h"
#include "cfi.h"
#include "child.h"
#include "clock.h"
#include "device.h"
#include "parser.h"
#include "supply.h"

/* A parser may take this long over a page. One that is idle as long lets go of its file. */
#define PARSER_LIMIT_MS	10000

struct parser {
	struct child child;
	struct parser_job job;
	/* It has opened its image and given up its privileges. */
	bool confined;
	__u64 last_active;
	/* It is given one page at a time, so that the rest can change their order. */
	bool busy;
	struct request current;
	struct backlog *backlog;
};

static struct parser *parsers;
static struct lbrcs_rule *incoming;

void supply_init(void)
{
	struct backlog *backlogs = child_hidden_memory(MAX_PARSERS * sizeof(*backlogs));

	parsers = child_hidden_memory(MAX_PARSERS * sizeof(*parsers));
	for (size_t i = 0; i < MAX_PARSERS; i++)
		parsers[i].backlog = &backlogs[i];
	incoming = child_hidden_memory(MAX_PAGE_RULES * sizeof(*incoming));
	cache_init();
}

/* The parser of that image, started in a free place or in that of the longest idle. */
static struct parser *parser_for(pid_t tid, const struct mapping *mapping)
{
	const struct parser_job job = { tid, *mapping };
	struct parser *parser, *spare = NULL;

	for (parser = parsers; parser < parsers + MAX_PARSERS; parser++) {
		if (!parser->child.running)
			parser->last_active = 0;
		else if (code_same_image(&parser->job.mapping.image, &mapping->image))
			return parser;
		else if (parser->busy)
			continue;
		if (!spare || parser->last_active < spare->last_active)
			spare = parser;
	}
	if (!spare)
		return NULL;

	child_stop(&spare->child);
	*spare = (struct parser){ .job = job, .backlog = spare->backlog };
	spare->backlog->count = 0;
	return child_start(&spare->child, "lbrctl-parse", parser_run, &job) ? spare : NULL;
}

/* Returns false if it takes a parser. */
static bool answer_from_cache(const struct image_id *image, const struct request *request)
{
	size_t count;
	const struct lbrcs_rule *rules = cache_find(image, request->offset, &count);

	if (!rules && image->kind != IMAGE_NONE && !cache_is_broken(image))
		return false;
	if (!rules || !device_answer(&request->ticket, request->address, rules, count))
		device_answer_none(&request->ticket, request->address);
	return true;
}

static void keep_busy(struct parser *parser)
{
	struct request *next = &parser->current;

	while (!parser->busy && backlog_take(parser->backlog, next)) {
		/* Another process may have wanted the page meanwhile. */
		if (answer_from_cache(&parser->job.mapping.image, next))
			continue;
		parser->last_active = clock_ms();
		parser->busy = child_send(&parser->child, &next->offset, sizeof(next->offset));
	}
}

void supply_page(const struct lbrcs_ticket *ticket, const struct code_page *page)
{
	const struct request request = { *ticket, page->address, page->offset };
	struct parser *parser;

	if (answer_from_cache(&page->mapping.image, &request))
		return;
	parser = parser_for(ticket->tid, &page->mapping);
	if (!parser || (parser->busy && backlog_same_page(&parser->current, &request)))
		return;
	if (page->guessed)
		backlog_add_guess(parser->backlog, &request);
	else
		backlog_add(parser->backlog, &request);
	keep_busy(parser);
}

static void give_up(struct parser *parser, const char *why)
{
	const struct mapping *mapping = &parser->job.mapping;
	struct request *request = &parser->current;

	child_stop(&parser->child);
	syslog(LOG_WARNING, "no rules for the file at %llx-%llx in thread %d (inode %llu): %s",
	       mapping->start, mapping->end, parser->job.tid, mapping->image.inode, why);
	cache_mark_broken(&mapping->image);
	if (parser->busy)
		device_answer_none(&request->ticket, request->address);
	while (backlog_take(parser->backlog, request))
		device_answer_none(&request->ticket, request->address);
}

static void receive_greeting(struct parser *parser)
{
	int error;

	if (child_receive(&parser->child, &error, sizeof(error)) != sizeof(error))
		give_up(parser, "its parser did not start");
	else if (error == -ESTALE)
		child_stop(&parser->child);
	else if (error)
		give_up(parser, strerror(-error));
	else
		parser->confined = true;
}

static void receive_rules(struct parser *parser)
{
	size_t size = child_receive(&parser->child, incoming, MAX_PAGE_RULES * sizeof(*incoming));
	const struct request *request = &parser->current;
	size_t count = size / sizeof(*incoming);

	if (!parser->busy) {
		/* Killed while idle, which is not the image's fault. */
		child_stop(&parser->child);
	} else if (!count) {
		give_up(parser, "its parser crashed");
	} else if (!device_answer(&request->ticket, request->address, incoming, count)) {
		give_up(parser, "its rules are malformed");
	} else {
		cache_add(&parser->job.mapping.image, request->offset, incoming, count);
		parser->busy = false;
		parser->last_active = clock_ms();
		keep_busy(parser);
	}
}

bool supply_prepare_poll(struct pollfd waits[MAX_PARSERS])
{
	bool any = false;

	for (size_t i = 0; i < MAX_PARSERS; i++) {
		const struct child *child = &parsers[i].child;

		waits[i] = (struct pollfd){ child->running ? child->socket : -1, POLLIN, 0 };
		any |= child->running;
	}
	return any;
}

void supply_after_poll(const struct pollfd waits[MAX_PARSERS])
{
	for (size_t i = 0; i < MAX_PARSERS; i++) {
		struct parser *parser = &parsers[i];

		if (waits[i].revents && parser->confined)
			receive_rules(parser);
		else if (waits[i].revents)
			receive_greeting(parser);

		if (!parser->child.running || clock_ms() - parser->last_active < PARSER_LIMIT_MS)
			continue;
		if (parser->busy)
			give_up(parser, "its parser took too long");
		else
			child_stop(&parser->child);
	}
}
