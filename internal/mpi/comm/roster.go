package comm

import "sync"

// An identity names a rank in any communicator, of any job.
type identity struct {
	peer  *peer
	world int // its rank in its own job
}

// A roster lists a communicator's ranks and their sites. It never changes, so a Dup shares it.
type roster struct {
	members []member
	sites   []site   // in order of their first ranks, and so the same on every node
	local   int      // ranks in this process's share of the job
	divide  int      // where the second group of an Inter begins, or 0
	claims  []*claim // on the foreign peers

	indexOnce sync.Once
	index     map[globalRank]int
}

type member struct {
	site  int32
	world int32
	slot  int32 // index in group.comms, or -1 if the rank is not local
	seat  int32 // index in its site's ranks
}

// A site is a set of ranks that reach each other in memory.
type site struct {
	peer    *peer
	ranks   []int
	station int // index in group.stations, or -1 if the site is not local
}

func newRoster(size int, at func(rank int) identity) *roster {
	r := &roster{members: make([]member, size)}
	var (
		siteOf   = map[*peer]int{}
		lengths  = make([]int, 0, 8) // by site
		stations int
		index    int
	)
	for rank := range size {
		who := at(rank)
		local := who.peer == who.peer.job.self
		known := rank > 0 && r.sites[index].peer == who.peer && !who.peer.viaNATS
		if !known {
			index, known = siteOf[who.peer]
		}
		if !known {
			index = len(r.sites)
			r.sites, lengths = append(r.sites, site{peer: who.peer, station: -1}), append(lengths, 0)
			if c := who.peer.claimed(); c != nil {
				r.claims = append(r.claims, c)
			}
			if local {
				r.sites[index].station = stations
				stations++
			}
			if !who.peer.viaNATS {
				siteOf[who.peer] = index
			}
		}
		r.members[rank] = member{site: int32(index), world: int32(who.world), slot: -1, seat: int32(lengths[index])}
		lengths[index]++
		if local {
			r.members[rank].slot = int32(r.local)
			r.local++
		}
	}
	ranks := make([]int, size)
	for i, length := range lengths {
		r.sites[i].ranks, ranks = ranks[:length:length], ranks[length:]
	}
	for rank, m := range r.members {
		r.sites[m.site].ranks[m.seat] = rank
	}
	return r
}

func (r *roster) siteOf(rank int) int { return int(r.members[rank].site) }

func (r *roster) identity(rank int) identity {
	m := r.members[rank]
	return identity{r.sites[m.site].peer, int(m.world)}
}

// subset returns the roster of some of r's ranks, in the order given.
func (r *roster) subset(ranks []int) *roster {
	return newRoster(len(ranks), func(rank int) identity { return r.identity(ranks[rank]) })
}

// peers yields each process once.
func (r *roster) peers(yield func(*peer) bool) {
	seen := map[*peer]bool{}
	for _, s := range r.sites {
		if !seen[s.peer] && !yield(s.peer) {
			return
		}
		seen[s.peer] = true
	}
}

// find returns the rank of who, or NoRank. who may come from the roster of another job.
func (r *roster) find(who identity) int {
	r.indexOnce.Do(func() {
		r.index = make(map[globalRank]int, len(r.members))
		for rank := range r.members {
			r.index[r.identity(rank).global()] = rank
		}
	})
	if rank, ok := r.index[who.global()]; ok {
		return rank
	}
	return NoRank
}

type globalRank struct {
	run   runID
	world int
}

func (who identity) global() globalRank { return globalRank{who.peer.run, who.world} }
