package checkpoint

import (
	"cmp"
	"fmt"
)

// An Option configures a Store. All ranks must give the same.
type Option func(*settings)

type settings struct {
	keep    int
	copies  int // 0 for the default
	block   int // the bytes that a block aims for, which only tests change
	problem error
}

func newSettings(opts []Option) settings {
	s := settings{keep: 2, block: blockBytes}
	for _, opt := range opts {
		if opt != nil {
			opt(&s)
		}
	}
	return s
}

// Keep sets how many complete checkpoints stay. The default is 2.
func Keep(n int) Option {
	return func(s *settings) { s.keep, s.problem = n, cmp.Or(s.problem, checkCount("Keep", n)) }
}

// Copies has each node's data written by n nodes, in different folders and on different hosts where
// there are enough. The default is 1 if all nodes see one folder, and else 2.
func Copies(n int) Option {
	return func(s *settings) { s.copies, s.problem = n, cmp.Or(s.problem, checkCount("Copies", n)) }
}

func checkCount(option string, n int) error {
	if n < 1 {
		return fmt.Errorf("%s(%d): the number must be at least 1", option, n)
	}
	return nil
}

func (s settings) String() string {
	if s.copies == 0 {
		return fmt.Sprintf("Keep(%d)", s.keep)
	}
	return fmt.Sprintf("Keep(%d) and Copies(%d)", s.keep, s.copies)
}
