package comm

import "sync"

// An identity names a rank in any communicator, of any job.
type identity struct {
	peer  *peer
	world int // its rank in its own job
}

// A roster lists a communicator's ranks and their processes. It never changes, so a Dup shares it.
type roster struct {
	members []member
	procs   []procGroup // in order of their first ranks, and so the same on every node
	local   int         // ranks in this process's share of the job
	divide  int         // where the second group of an Inter begins, or 0
	claims  []*claim    // on the foreign peers

	indexOnce sync.Once
	index     map[globalRank]int

	oneProc [1]procGroup // the memory of procs, if that is enough
}

type member struct {
	proc  int32
	world int32
	slot  int32 // index in group.comms, or -1 if the rank is not local
	pos   int32 // index in its process's ranks
}

// A procGroup is a set of ranks that reach each other in memory.
type procGroup struct {
	peer  *peer
	ranks []int
	local int // index in group.locals, or -1 if the process is not local
}

func newRoster(size int, at func(rank int) identity) *roster {
	r := &roster{members: make([]member, size)}
	r.procs = r.oneProc[:0]
	var (
		procOf  = map[*peer]int{}
		lengths = make([]int, 0, 8) // by process
		locals  int
		index   int
	)
	for rank := range size {
		who := at(rank)
		local := who.peer == who.peer.job.self
		known := rank > 0 && r.procs[index].peer == who.peer && !who.peer.viaNATS
		if !known {
			index, known = procOf[who.peer]
		}
		if !known {
			index = len(r.procs)
			r.procs, lengths = append(r.procs, procGroup{peer: who.peer, local: -1}), append(lengths, 0)
			if c := who.peer.claimed(); c != nil {
				r.claims = append(r.claims, c)
			}
			if local {
				r.procs[index].local = locals
				locals++
			}
			if !who.peer.viaNATS {
				procOf[who.peer] = index
			}
		}
		r.members[rank] = member{proc: int32(index), world: int32(who.world), slot: -1, pos: int32(lengths[index])}
		lengths[index]++
		if local {
			r.members[rank].slot = int32(r.local)
			r.local++
		}
	}
	ranks := make([]int, size)
	for i, length := range lengths {
		r.procs[i].ranks, ranks = ranks[:length:length], ranks[length:]
	}
	for rank, m := range r.members {
		r.procs[m.proc].ranks[m.pos] = rank
	}
	return r
}

func (r *roster) procOf(rank int) int { return int(r.members[rank].proc) }

func (r *roster) identity(rank int) identity {
	m := r.members[rank]
	return identity{r.procs[m.proc].peer, int(m.world)}
}

// subset returns the roster of some of r's ranks, in the order given.
func (r *roster) subset(ranks []int) *roster {
	return newRoster(len(ranks), func(rank int) identity { return r.identity(ranks[rank]) })
}

// peers yields each process once.
func (r *roster) peers(yield func(*peer) bool) {
	seen := map[*peer]bool{}
	for _, s := range r.procs {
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
