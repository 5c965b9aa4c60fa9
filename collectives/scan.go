package collectives

import (
	"slices"

	"github.com/troupe/troupe/internal/mpi/comm"
)

// scan leaves with each rank the fold of the ranks before it, and of itself if inclusive.
func (l *leader) scan(inclusive bool) error {
	l.inclusive = inclusive
	if l.isLarge() && l.r.Procs() > 1 {
		return l.scanByRelay()
	}
	var others []comm.Item
	if l.r.Procs() > 1 {
		l.addRanks(false)
		items, err := l.partials(l.items, comm.Everyone)
		if err != nil {
			return err
		}
		if others, err = l.open(items, nil); err != nil {
			return err
		}
	}
	slices.SortFunc(others, func(a, b comm.Item) int { return a.From - b.From })
	for pos, rank := range l.r.Ranks() {
		for ; len(others) > 0 && others[0].From < rank; others = others[1:] {
			if _, own := l.r.Position(others[0].From); own {
				continue
			}
			if err := l.addItems(others[:1], false); err != nil {
				return err
			}
		}
		l.addPrefix(pos, rank)
	}
	return l.run(l.r)
}

func (l *leader) addPrefix(pos, rank int) {
	l.prefixes = append(l.prefixes, prefix{len(l.inputs), l.sinkOf(pos)})
	l.addRank(pos, rank, false)
}

// scanByRelay passes the partial results so far from each run of consecutive ranks to the next, so
// that no process holds a large vector for every other.
func (l *leader) scanByRelay() error {
	r, ranks := l.r, l.r.Ranks()
	if _, err := r.Open(nil, nil); err != nil {
		return err
	}
	for pos := 0; pos < len(ranks); {
		next := ranks[pos]
		if next > 0 {
			before, err := r.Receive(r.ProcOf(next-1), nil)
			if err != nil {
				return err
			}
			if err := l.addItems(before, true); err != nil {
				return err
			}
		}
		for ; pos < len(ranks) && ranks[pos] == next; pos, next = pos+1, next+1 {
			l.addPrefix(pos, next)
		}
		if next == l.ranks {
			return l.run(r)
		}
		soFar, err := l.partials(nil, next)
		if err != nil {
			return err
		}
		if err := r.Send(r.ProcOf(next), soFar); err != nil {
			return err
		}
	}
	return nil
}
