package shard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/natsbus"
)

// A session is the way to one host. The client's lock guards it, and is held while its callbacks run.
//
// It starts with a request that the host answers only as it leaves, after all that it has taken on.
// So what is unanswered by then did not run, even if it was sent as the host was shutting down.
type session struct {
	client   *Client
	host     uint64
	node     natsbus.Node
	link     Link
	open     bool // the host has that first request
	calls    map[uint64]func(Response)
	unlisted time.Duration // for which the host has been out of the table
}

// send does not block. Unless the request is cancelled, done is called once, later.
func (s *session) send(req Request, done func(Response)) (number uint64) {
	number = s.link.Start(req, s.responded)
	s.calls[number] = done
	return number
}

func (s *session) responded(number uint64, r Response) {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	if r.Status == Lost { // the link has ended: send nothing more on it
		s.end(Response{Status: Lost, Err: r.Err})
		s.client.react()
	} else if done := s.calls[number]; done != nil {
		delete(s.calls, number)
		done(r)
	}
}

func (s *session) cancel(number uint64, expired bool) {
	delete(s.calls, number)
	s.link.Abandon(number, expired)
}

func (s *session) ended() bool { return s.client.sessions.byHost[s.host] != s }

// end answers all that is outstanding. The host then counts as silent until it is heard again.
func (s *session) end(r Response) {
	if s.ended() {
		return
	}
	c := s.client
	delete(c.sessions.byHost, s.host)
	c.hosts.of(s.host).alive = false
	c.follower.stale.Raise()
	for number, done := range s.calls {
		s.cancel(number, false)
		done(r)
	}
}

// sessions are those of one client. But for roundTrip, the caller of a method holds the client's lock.
type sessions struct {
	client *Client
	byHost map[uint64]*session
}

// with returns the open session with a host, or else nil, and starts one if the host is alive.
func (ss sessions) with(t *TableSnapshot, host uint64) *session {
	if s := ss.byHost[host]; s != nil {
		if s.open {
			return s
		}
		return nil
	}
	c := ss.client
	h, listed := t.Host(host)
	if !listed || !c.hosts.alive(host) {
		return nil
	}
	s := &session{client: c, host: host, node: natsbus.Node{Name: h.Node, ID: h.NodeID}, calls: map[uint64]func(Response){}}
	s.link = c.cfg.LinkTo(s.node)
	ss.byHost[host] = s
	s.send(Request{Kind: Attend, To: host}, func(r Response) {
		if r.Err == nil {
			r = refusal(ErrMoved)
		}
		s.end(r)
		c.react()
	})
	s.send(Request{Kind: Ping}, func(r Response) {
		if s.open = r.Err == nil; s.open {
			c.react()
		}
	})
	return nil
}

func (ss sessions) endAll(r Response) {
	for _, s := range ss.byHost {
		s.end(r)
	}
}

// endReplaced ends the sessions with hosts that have restarted, whose links would take DeadAfter to end.
func (ss sessions) endReplaced(t *placement.Table) {
	for _, h := range t.Hosts {
		if s := ss.byHost[h.Replaces]; s != nil {
			s.end(Response{Status: Lost, Err: fmt.Errorf("%w: %v: a later process has its identity", natsbus.ErrNodeLost, s.node)})
		}
	}
}

// expire ends the sessions with hosts that are linked, but do not know that they are off the table.
func (ss sessions) expire(t *TableSnapshot, period time.Duration) (ended bool) {
	for id, s := range ss.byHost {
		if t.lists(id) {
			continue
		}
		if s.unlisted += period; s.unlisted > ss.client.cfg.DeadAfter {
			s.end(Response{Status: Lost, Err: fmt.Errorf("%w: %v: the pool went on without it", natsbus.ErrNodeLost, s.node)})
			ended = true
		}
	}
	return ended
}

// roundTrip sends a request to a host, and returns the error of its response. It gives up on a silent
// host if another is there to stay, and so could take its part.
func (ss sessions) roundTrip(ctx context.Context, host uint64, kind Kind, body []byte) error {
	c := ss.client
	var s *session
	var number uint64
	answered, result := false, errHostGone
	err := c.until(ctx, func(t *TableSnapshot) bool {
		if s == nil {
			if s = ss.with(t, host); s != nil {
				number = s.send(Request{Kind: kind, To: host, Body: body}, func(r Response) {
					answered, result = true, r.Err
					c.wake()
				})
			}
		}
		return answered || s == nil && !t.lists(host) || t.lists(host) && !c.hosts.alive(host) && c.hosts.living(t) > 0
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if answered {
		return result
	}
	if s != nil {
		s.cancel(number, errors.Is(err, context.DeadlineExceeded))
	}
	return cmp.Or(err, result)
}
