package collectives

import (
	"slices"

	"github.com/troupe/troupe/internal/mpi/comm"
)

// scan leaves with each rank the fold of the ranks before it, and of itself if inclusive.
func (l *leader) scan(inclusive bool) error {
	l.inclusive = inclusive
	if l.isLarge() && l.r.Sites() > 1 {
		return l.scanByRelay()
	}
	var others []comm.Item
	if l.r.Sites() > 1 {
		l.addSeats(false)
		items, err := l.partials(l.items, comm.Everyone)
		if err != nil {
			return err
		}
		if others, err = l.open(items, nil); err != nil {
			return err
		}
	}
	slices.SortFunc(others, func(a, b comm.Item) int { return a.From - b.From })
	for seat, rank := range l.r.Ranks() {
		for ; len(others) > 0 && others[0].From < rank; others = others[1:] {
			if _, own := l.r.Seat(others[0].From); own {
				continue
			}
			if err := l.addItems(others[:1], false); err != nil {
				return err
			}
		}
		l.addPrefix(seat, rank)
	}
	return l.run(l.r)
}

func (l *leader) addPrefix(seat, rank int) {
	l.prefixes = append(l.prefixes, prefix{len(l.inputs), l.sinkOf(seat)})
	l.addSeat(seat, rank, false)
}

// scanByRelay passes the partial results so far from each run of consecutive ranks to the next, so
// that no site holds a large vector for every other.
func (l *leader) scanByRelay() error {
	r, ranks := l.r, l.r.Ranks()
	if _, err := r.Open(nil, nil); err != nil {
		return err
	}
	for seat := 0; seat < len(ranks); {
		next := ranks[seat]
		if next > 0 {
			before, err := r.Receive(r.SiteOf(next-1), nil)
			if err != nil {
				return err
			}
			if err := l.addItems(before, true); err != nil {
				return err
			}
		}
		for ; seat < len(ranks) && ranks[seat] == next; seat, next = seat+1, next+1 {
			l.addPrefix(seat, next)
		}
		if next == l.ranks {
			return l.run(r)
		}
		soFar, err := l.partials(nil, next)
		if err != nil {
			return err
		}
		if err := r.Send(r.SiteOf(next), soFar); err != nil {
			return err
		}
	}
	return nil
}
