// SPDX-License-Identifier: GPL-2.0
/* Gets a page's rules from the cache or from its image's parser, and waits for none of them. */
#include <errno.h>
#include <string.h>
#include <syslog.h>

#include "cache.h"
#include "cfi.h"
#include "child.h"
#include "clock.h"
#include "device.h"
#include "parser.h"
#include "supply.h"

/* A parser may take this long over a page. One that is idle as long lets go of its file. */
#define PARSER_LIMIT_MS	10000
#define MAX_REQUESTS	256
/* A parser this far behind is asked only for what a frame needs. */
#define BACKLOG		8

struct request {
	struct lbrcs_ticket ticket;
	__u64 address, offset;
};

struct parser {
	struct child child;
	struct parser_job job;
	/* It has opened its image and given up its privileges. */
	bool confined;
	__u64 last_active;
	/* A ring of what it has not answered yet. */
	unsigned int first, count;
	struct request *requests;
};

static struct parser *parsers;
static struct lbrcs_rule *incoming;

void supply_init(void)
{
	struct request *rings = child_hidden_memory(MAX_PARSERS * MAX_REQUESTS * sizeof(*rings));

	parsers = child_hidden_memory(MAX_PARSERS * sizeof(*parsers));
	for (size_t i = 0; i < MAX_PARSERS; i++)
		parsers[i].requests = &rings[i * MAX_REQUESTS];
	incoming = child_hidden_memory(MAX_PAGE_RULES * sizeof(*incoming));
	cache_init();
}

static struct request *request_at(struct parser *parser, unsigned int position)
{
	return &parser->requests[(parser->first + position) % MAX_REQUESTS];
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
		else if (parser->count)
			continue;
		if (!spare || parser->last_active < spare->last_active)
			spare = parser;
	}
	if (!spare)
		return NULL;

	child_stop(&spare->child);
	*spare = (struct parser){ .job = job, .requests = spare->requests };
	return child_start(&spare->child, "lbrctl-parse", parser_run, &job) ? spare : NULL;
}

static bool is_pending(struct parser *parser, const struct request *request)
{
	for (unsigned int i = 0; i < parser->count; i++) {
		const struct request *pending = request_at(parser, i);

		if (pending->address == request->address &&
		    !memcmp(&pending->ticket, &request->ticket, sizeof(request->ticket)))
			return true;
	}
	return false;
}

static void ask(struct parser *parser, const struct request *request)
{
	if (parser->count == MAX_REQUESTS || is_pending(parser, request))
		return;
	if (!parser->count)
		parser->last_active = clock_ms();
	if (child_send(&parser->child, &request->offset, sizeof(request->offset)))
		*request_at(parser, parser->count++) = *request;
}

void supply_page(const struct lbrcs_ticket *ticket, const struct code_page *page)
{
	const struct image_id *image = &page->mapping.image;
	const struct lbrcs_rule *rules;
	struct parser *parser;
	size_t count;

	rules = cache_find(image, page->offset, &count);
	if (rules && device_answer(ticket, page->address, rules, count))
		return;
	if (rules || image->kind == IMAGE_NONE || cache_is_broken(image)) {
		device_answer_none(ticket, page->address);
		return;
	}

	parser = parser_for(ticket->tid, &page->mapping);
	if (parser && !(page->guessed && parser->count >= BACKLOG))
		ask(parser, &(struct request){ *ticket, page->address, page->offset });
}

static void give_up(struct parser *parser, const char *why)
{
	const struct mapping *mapping = &parser->job.mapping;

	child_stop(&parser->child);
	syslog(LOG_WARNING, "no rules for the file at %llx-%llx in thread %d (inode %llu): %s",
	       mapping->start, mapping->end, parser->job.tid, mapping->image.inode, why);
	cache_mark_broken(&mapping->image);
	for (unsigned int i = 0; i < parser->count; i++)
		device_answer_none(&request_at(parser, i)->ticket, request_at(parser, i)->address);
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
	const struct request *request = request_at(parser, 0);
	size_t count = size / sizeof(*incoming);

	if (!parser->count) {
		/* Killed while idle, which is not the image's fault. */
		child_stop(&parser->child);
	} else if (!count) {
		give_up(parser, "its parser crashed");
	} else if (!device_answer(&request->ticket, request->address, incoming, count)) {
		give_up(parser, "its rules are malformed");
	} else {
		cache_add(&parser->job.mapping.image, request->offset, incoming, count);
		parser->first++;
		parser->count--;
		parser->last_active = clock_ms();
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
		if (parser->count)
			give_up(parser, "its parser took too long");
		else
			child_stop(&parser->child);
	}
}
