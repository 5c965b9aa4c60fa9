package comm

import "github.com/troupe/troupe/internal/encoding/wire"

// A Service is a site's share of something that uses a communicator between its collectives, such
// as a window. It has the communicator to itself.
type Service interface {
	// Receive handles what another site has posted, in order. It must not block, and may keep data,
	// which is aligned as an Item's is.
	Receive(site int, data []byte) error
}

// A Port lets a Service send. Its methods may be called from any goroutine.
type Port struct {
	station *station
	service Service
}

// Serve gives the site's frames to s. It must come before Open, so that no frame is early.
func (r *Round) Serve(s Service) *Port {
	p := &Port{r.leader.station, s}
	p.station.port.Store(p)
	return p
}

// Site returns the number of the port's own site.
func (p *Port) Site() int { return p.station.site }

// SiteOf returns the site of a rank.
func (p *Port) SiteOf(rank int) int { return p.station.group.siteOf(rank) }

// RanksAt returns the ranks of a site, by seat. The caller must not change them.
func (p *Port) RanksAt(site int) []int { return p.station.group.sites[site].ranks }

// Request copies parts, as one message, to another site's Service. It never blocks.
func (p *Port) Request(site int, parts ...[]byte) error {
	return p.post(site, p.station.group.mailbox(p.station.comms[0].rank), parts)
}

// Reply is Request for a message that expects no answer.
func (p *Port) Reply(site int, parts ...[]byte) error { return p.post(site, "", parts) }

func (p *Port) post(site int, replyTo string, parts [][]byte) error {
	var (
		headRoom  headerRoom
		partsRoom [8][]byte
	)
	g := p.station.group
	to := &g.sites[site]
	head := wire.AppendInt(wire.AppendInt(g.header(headRoom[:0], frameService, to.peer), to.ranks[0]), p.Site())
	partsRoom[0], partsRoom[1] = head, padding(len(head))
	return to.peer.post(g.mailbox(to.ranks[0]), replyTo, append(partsRoom[:2], parts...)...)
}

func (g *group) receiveService(f *frame) {
	c, from := g.readLocal(&f.body), f.body.Below(len(g.sites))
	if f.skipPadding(); f.body.Err() != nil {
		return
	}
	if p := c.station.port.Load(); p == nil || p.service.Receive(from, f.body.Rest()) != nil {
		f.body.Reject()
	}
}
