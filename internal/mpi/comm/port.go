package comm

import "github.com/troupe/troupe/internal/encoding/wire"

// A Service is a process's share of something that uses a communicator between its collectives, such
// as a window. It has the communicator to itself.
type Service interface {
	// Receive handles what another process has posted, in order. It must not block, and may keep data,
	// which is aligned as an Item's is.
	Receive(proc int, data []byte) error
}

// A Port lets a Service send. Its methods may be called from any goroutine.
type Port struct {
	local   *localGroup
	service Service
}

// Serve gives the process's packets to s. It must come before Open, so that no packet is early.
func (r *Round) Serve(s Service) *Port {
	p := &Port{r.leader.local, s}
	p.local.port.Store(p)
	return p
}

// Proc returns the number of the port's own process.
func (p *Port) Proc() int { return p.local.proc }

// ProcOf returns the process of a rank.
func (p *Port) ProcOf(rank int) int { return p.local.group.procOf(rank) }

// RanksAt returns the ranks of a process, by position. The caller must not change them.
func (p *Port) RanksAt(proc int) []int { return p.local.group.procs[proc].ranks }

// Request copies parts, as one message, to another process's Service. It never blocks.
func (p *Port) Request(proc int, parts ...[]byte) error {
	return p.post(proc, p.local.group.mailbox(p.local.comms[0].rank), parts)
}

// Reply is Request for a message that expects no answer.
func (p *Port) Reply(proc int, parts ...[]byte) error { return p.post(proc, "", parts) }

func (p *Port) post(proc int, replyTo string, parts [][]byte) error {
	var (
		headRoom  headerRoom
		partsRoom [8][]byte
	)
	g := p.local.group
	to := &g.procs[proc]
	head := wire.AppendInt(wire.AppendInt(g.header(headRoom[:0], packetService, to.peer), to.ranks[0]), p.Proc())
	partsRoom[0], partsRoom[1] = head, padding(len(head))
	return to.peer.post(g.mailbox(to.ranks[0]), replyTo, append(partsRoom[:2], parts...)...)
}

func (g *group) receiveService(pkt *packet) {
	c, from := g.readLocal(&pkt.body), pkt.body.Below(len(g.procs))
	if pkt.skipPadding(); pkt.body.Err() != nil {
		return
	}
	if p := c.local.port.Load(); p == nil || p.service.Receive(from, pkt.body.Rest()) != nil {
		pkt.body.Reject()
	}
}
