package testkit

import (
	"runtime/pprof"
	"slices"
	"strings"
)

// HasGoroutine reports whether the stack of some goroutine has all the words.
func HasGoroutine(words ...string) bool {
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2) // a Builder does not fail
	return slices.ContainsFunc(strings.Split(stacks.String(), "\n\n"), func(stack string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(stack, word) })
	})
}
