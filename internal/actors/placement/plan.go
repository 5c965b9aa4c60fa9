package placement

import "slices"

// A Move takes the ranks from Start up to End from one host to another.
type Move struct {
	Start, End int
	From, To   uint64 // From is 0 for ranks without an owner
}

// Plan returns the fewest moves after which the staying hosts have all the ranks, and none has two
// more than another. A host gives up its highest ranks, so rank 0 moves only when it must.
func (t *Table) Plan() (moves []Move) {
	surplus := make(map[uint64]int, len(t.Hosts)+1)
	for _, s := range t.Spans {
		surplus[s.Owner] += s.End - s.Start
	}
	var takers []uint64
	for _, h := range t.Hosts {
		if !h.Leaving {
			takers = append(takers, h.ID)
		}
	}
	if len(takers) == 0 {
		return nil
	}
	// The ranks that do not divide evenly stay with the hosts that have the most.
	slices.SortStableFunc(takers, func(a, b uint64) int { return surplus[b] - surplus[a] })
	for i, id := range takers {
		if surplus[id] -= t.Size / len(takers); i < t.Size%len(takers) {
			surplus[id]--
		}
	}
	for _, s := range slices.Backward(t.Spans) {
		for s.End > s.Start && surplus[s.Owner] > 0 {
			for surplus[takers[0]] >= 0 {
				takers = takers[1:]
			}
			to := takers[0]
			n := min(s.End-s.Start, surplus[s.Owner], -surplus[to])
			moves = append(moves, Move{s.End - n, s.End, s.Owner, to})
			s.End -= n
			surplus[s.Owner] -= n
			surplus[to] += n
		}
	}
	return moves
}

// Evacuate returns the moves that take a leaving host's ranks to those staying hosts that are present.
func (t *Table) Evacuate(from uint64, present func(host uint64) bool) []Move {
	without := t.next()
	for i, h := range without.Hosts {
		without.Hosts[i].Leaving = h.Leaving || !present(h.ID)
	}
	return slices.DeleteFunc(without.Plan(), func(m Move) bool { return m.From != from })
}
