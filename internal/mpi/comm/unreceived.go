package comm

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/match"
)

// unreceived sums up the messages from one line of the program that are left in mailboxes.
type unreceived struct {
	count   int
	ranks   []int // the receivers, of the world
	example []any
}

// warnOfUnreceived logs the messages that a job which has succeeded leaves behind, unless their
// communicator has been freed or revoked, or has lost a rank.
func (j *Job) warnOfUnreceived() {
	j.awaitLoopback()
	var (
		byLine = map[string]*unreceived{}
		known  map[*peer][]senders
	)
	for _, g := range append(j.surveyor.groups.living(), j.world) {
		if h := g.check(); h.usable() != nil || h.failed != nil {
			continue
		}
		for i := range g.comms {
			c := &g.comms[i]
			for _, run := range c.box.Unreceived() {
				if known == nil {
					known = j.allSenders()
				}
				from := g.identity(run.Source)
				line := linesOf(known[from.peer], from.world, run.Tag, run.Type.ID)
				if byLine[line] == nil {
					byLine[line] = &unreceived{example: c.describeUnreceived(run.Envelope)}
				}
				u := byLine[line]
				if u.count += run.Count; u.ranks == nil || u.ranks[len(u.ranks)-1] != c.self.world {
					u.ranks = append(u.ranks, c.self.world)
				}
			}
		}
	}
	for _, line := range slices.Sorted(maps.Keys(byLine)) {
		u := byLine[line]
		slices.Sort(u.ranks)
		details := []any{"job", j.spec.Name, "ranks", fault.Ranks(slices.Compact(u.ranks)), "count", u.count}
		if line != "" {
			details = append(details, "sent", line)
		}
		j.node.log.Warn("troupe: ranks returned with messages that they had not received; Free a communicator to drop its messages on purpose",
			append(details, u.example...)...)
	}
}

func (c *Comm) describeUnreceived(e match.Envelope) []any {
	return []any{"comm", c.Name(), "first", e.Type.Name + " " + describeMatch(c.group.shown(e.Source), e.Tag)}
}

func (j *Job) allSenders() map[*peer][]senders {
	all := map[*peer][]senders{j.self: j.localSenders()}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, p := range j.peers {
		if p != j.self {
			all[p] = p.senders
		}
	}
	return all
}

// awaitLoopback waits a moment for what the local ranks have sent each other through NATS. Messages
// from other nodes come ahead of the news that those are done.
func (j *Job) awaitLoopback() {
	if !j.self.viaNATS {
		return
	}
	arrived := func() bool {
		j.node.inbound.Lock()
		defer j.node.inbound.Unlock()
		return j.self.Silenced() || j.self.received.Load() >= j.self.sent.Load()
	}
	for end := time.Now().Add(grace); !arrived() && time.Now().Before(end); {
		time.Sleep(100 * time.Microsecond)
	}
}
