// SPDX-License-Identifier: GPL-2.0

// Many goroutines, which yield, are preempted, and have their stacks moved.
// It is run like the programs in C; see flow.h.
package main

import (
	"os"
	"runtime"
	"strconv"
	"sync"
)

const goroutines, depth, roundsPerTurn = 100, 20, 50

var turns int
var from, to [24]int
var done sync.WaitGroup

// It is called indirectly and never leaves, so no record or return address names it for long.
// Its neighbours, 2 KB away, wait at the very call that has left a stale record.
//
//go:noinline
func resident() (sum int) {
	for turn := 0; turn < turns; turn++ {
		runtime.Gosched()
		for n := roundsPerTurn * 250; n > 0; n-- {
			sum += n
		}
	}
	return
}

// It has no frame, so the frame pointer is its caller's.
//
//go:noinline
func spin(n int) (sum int) {
	for ; n > 0; n-- {
		sum += n
	}
	return
}

//go:noinline
func redWork() (sum int) {
	runtime.Gosched()
	for n := roundsPerTurn * 125; n > 0; n-- {
		sum += n
	}
	return sum + spin(roundsPerTurn*125)
}

//go:noinline
func blueWork() (sum int) {
	runtime.Gosched()
	for n := roundsPerTurn * 250; n > 0; n-- {
		sum += n
	}
	// For such a copy it makes a link below its stack pointer, and calls the runtime.
	for n := roundsPerTurn * 3; n > 0; n-- {
		to = from
	}
	return
}

//go:noinline
func descend(n int, work func() int) int {
	if n > 1 {
		return descend(n-1, work) + 1
	}
	return work()
}

func red() {
	for n := 0; n < turns; n++ {
		descend(depth, redWork)
	}
	done.Done()
}

func blue() {
	for n := 0; n < turns; n++ {
		descend(2*depth, blueWork)
	}
	done.Done()
}

func green() {
	descend(depth, resident)
	done.Done()
}

func main() {
	rounds, err := strconv.Atoi(os.Args[2])
	if err != nil {
		panic(err)
	}
	turns = rounds / goroutines / roundsPerTurn
	done.Add(goroutines)
	for n := 0; n < goroutines/2; n++ {
		if os.Args[1] == "resident_goroutines" {
			go green()
			go green()
		} else {
			go red()
			go blue()
		}
	}
	done.Wait()
}
