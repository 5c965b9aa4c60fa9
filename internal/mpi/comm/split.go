package comm

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// A choice is where one rank wants to be after a split.
type choice struct{ color, key, rank int }

// Split groups the ranks by color, ordered by key and then by rank. call may add terms and a
// problem. A rank with NoColor gets nil.
func (c *Comm) Split(ctx context.Context, call *Call, color, key int) (*Comm, error) {
	if color < NoColor && call.Problem == nil {
		call.Problem = fmt.Errorf("color %d is negative: pass NoColor to be left out", color)
	}
	return c.divide(ctx, call, &splitter{choice: choice{color, key, c.Rank()}}, func(r *Round, choices []choice) ([]choice, error) {
		var items []Item
		if r.Procs() > 1 {
			items = []Item{{From: c.rank, To: Everyone, Data: appendChoices(nil, choices)}}
		}
		return r.openChoices(items, choices)
	})
}

// SplitByNode groups the ranks that share a process.
func (c *Comm) SplitByNode(ctx context.Context) (*Comm, error) {
	if c == nil {
		return nil, c.Fail("splitbynode", errNil)
	}
	g := c.group
	first := slices.IndexFunc(g.procs, func(s procGroup) bool { return s.peer.node == g.job.self.node })
	return c.Split(ctx, &Call{Kind: "splitbynode"}, first, 0)
}

// Partition splits c into root's groups, each in the order listed.
func (c *Comm) Partition(ctx context.Context, root int, groups [][]int) (*Comm, error) {
	call := &Call{Kind: "partition", Root: root, Problem: c.CheckRank("root", root)}
	if call.Problem == nil && root == c.rank {
		call.Problem = c.checkDisjoint(groups...)
	}
	return c.divide(ctx, call, &splitter{choice: choice{color: NoColor}, groups: groups}, func(r *Round, _ []choice) ([]choice, error) {
		pos, here := r.Position(root)
		if !here {
			return r.openChoices(nil, nil)
		}
		var choices []choice
		for color, group := range r.Value(pos).(*splitter).groups {
			for key, rank := range group {
				choices = append(choices, choice{color, key, rank})
			}
		}
		return r.openChoices([]Item{{From: root, To: Everyone, Data: appendChoices(nil, choices)}}, choices)
	})
}

func (c *Comm) checkDisjoint(groups ...[]int) error {
	groupOf := map[int]int{}
	for i, group := range groups {
		for _, rank := range group {
			if err := c.CheckRank("rank", rank); err != nil {
				return err
			}
			switch other, listed := groupOf[rank]; {
			case listed && other == i:
				return fmt.Errorf("rank %d is listed twice", rank)
			case listed:
				return fmt.Errorf("groups %d and %d overlap: both list rank %d", other, i, rank)
			}
			groupOf[rank] = i
		}
	}
	return nil
}

// A splitter is one rank's part in a split.
type splitter struct {
	choice
	groups [][]int // of a Partition
	result *Comm
}

// divide runs a round in which poll turns the process's choices into those of all ranks.
func (c *Comm) divide(ctx context.Context, call *Call, s *splitter, poll func(*Round, []choice) ([]choice, error)) (*Comm, error) {
	err := c.Collect(ctx, call, nil, s, func(r *Round) error {
		if r.Procs() > 1 {
			defer c.group.job.expect()()
		}
		choices := make([]choice, 0, r.Size())
		for pos := range r.Ranks() {
			if ch := r.Value(pos).(*splitter).choice; ch.color != NoColor {
				choices = append(choices, ch)
			}
		}
		choices, err := poll(r, choices)
		if err == nil {
			r.found(choices)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.result, nil
}

func appendChoices(b []byte, choices []choice) []byte {
	for _, ch := range choices {
		b = wire.AppendInt(wire.AppendSigned(wire.AppendInt(b, ch.color), ch.key), ch.rank)
	}
	return b
}

// openChoices opens the round, and adds the choices of other processes to this one's.
func (r *Round) openChoices(items []Item, choices []choice) ([]choice, error) {
	items, err := r.Open(items, nil)
	for _, item := range items {
		if _, own := r.Position(item.From); own {
			continue
		}
		for in := wire.Read(item.Data); in.Len() > 0 && err == nil; err = in.Err() {
			choices = append(choices, choice{int(in.Uint()), in.Signed(), in.Below(r.Size())})
		}
	}
	return choices, err
}

// found makes the communicators that have ranks at this process.
func (r *Round) found(choices []choice) {
	lg, parent := r.leader.local, r.leader.group
	lg.splits++
	slices.SortFunc(choices, func(a, b choice) int {
		switch {
		case a.color != b.color:
			return cmp.Compare(a.color, b.color)
		case a.key != b.key:
			return cmp.Compare(a.key, b.key)
		default:
			return a.rank - b.rank
		}
	})
	for len(choices) > 0 {
		size, here := 0, 0
		for ; size < len(choices) && choices[size].color == choices[0].color; size++ {
			if _, ok := r.Position(choices[size].rank); ok {
				here++
			}
		}
		part := choices[:size]
		if choices = choices[size:]; here == 0 {
			continue
		}
		l := parent.child(kindSplit, lg.splits, part[0].color)
		members := func() *roster {
			return newRoster(size, func(rank int) identity { return parent.identity(part[rank].rank) })
		}
		var g *group
		if here == size {
			g = newGroup(parent.job, l, members())
		} else {
			g = parent.job.assemble(l, here, members)
		}
		for rank, ch := range part {
			if pos, ok := r.Position(ch.rank); ok {
				r.Value(pos).(*splitter).result = g.handle(rank)
			}
		}
	}
}
