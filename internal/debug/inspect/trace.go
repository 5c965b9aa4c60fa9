package inspect

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/debug/timeline"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/report/snapshot"
)

// A reel is one node's deliveries.
type reel struct {
	batches []timeline.Batch
	latest  delivery
	lo, hi  int64 // bounds on how far the node's clock is ahead
}

// reels holds those of all nodes.
type reels map[snapshot.NodeID]*reel

func (all reels) add(from snapshot.NodeID, d *delivery) {
	r := all[from]
	if r == nil {
		r = &reel{lo: math.MinInt64}
		all[from] = r
	}
	r.latest, r.lo, r.hi = *d, max(r.lo, d.Sent-time.Now().UnixNano()), d.Ahead
	if len(d.Batch.Events) > 0 {
		r.batches = append(r.batches, d.Batch)
	}
}

// awaitLast waits for the nodes' last deliveries, for at least a moment and at most patience.
func (all reels) awaitLast(ctx context.Context, in *inlet[delivery], moment, patience time.Duration) error {
	stopped := time.Now()
	return in.await(context.WithoutCancel(ctx), func() time.Time {
		for node := range in.streams {
			if r := all[node]; r == nil || !r.latest.Last {
				return stopped.Add(patience)
			}
		}
		return stopped.Add(moment)
	})
}

// trace joins the reels, on which each node has recorded at most so many events. in must be closed.
func (all reels) trace(in *inlet[delivery], origin int64, most int) *timeline.Trace {
	t := new(timeline.Trace)
	for node, s := range in.streams {
		if note := splice(t, node.Name, origin, all[node], s.gaps, most); note != "" {
			t.Notes = append(t.Notes, "node "+printable.Text(node.Name)+" "+note)
		}
	}
	slices.Sort(t.Notes)
	return t
}

// skew returns how far the node's clock is ahead. Clocks that may agree are taken to, which is exact
// on one host.
func (r *reel) skew() int64 {
	if r.lo <= 0 && 0 <= r.hi {
		return 0
	}
	return r.lo/2 + r.hi/2
}

// Trace records the calls and waits of all nodes until ctx ends, and returns how many nodes took part.
// Nodes that start meanwhile join in.
func (c *Client) Trace(ctx context.Context) (t *timeline.Trace, nodes int, err error) {
	id, all := rand.Uint64(), reels{}
	in, err := listen(c.bus, id, all.add)
	if err != nil {
		return nil, 0, fmt.Errorf("trace: %w", err)
	}
	origin := time.Now().UnixNano()
	if err = c.keepTracing(ctx, id); err == nil {
		err = announce(c.bus, question{Kind: stopTrace, ID: id})
	}
	if err == nil {
		err = all.awaitLast(ctx, in, traceBeat, c.patience) // a node's first word may be on its way
	}
	if in.close(); err != nil {
		return nil, 0, fmt.Errorf("trace: %w", err)
	}
	return all.trace(in, origin, timeline.MostEvents), len(in.streams), nil
}

// keepTracing repeats the question until ctx ends.
func (c *Client) keepTracing(ctx context.Context, id uint64) error {
	beats := time.NewTicker(traceBeat)
	defer beats.Stop()
	for {
		if err := announce(c.bus, question{Kind: askTrace, ID: id, Sent: time.Now().UnixNano()}); err != nil {
			return err
		}
		select {
		case <-beats.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// splice adds a node's events to t, and says what is missing from them.
func splice(t *timeline.Trace, node string, origin int64, r *reel, gaps bool, most int) (note string) {
	if r == nil {
		return "fell silent before it had delivered any events"
	}
	for _, b := range r.batches {
		gaps = t.Add(node, origin+r.skew(), b) != nil || gaps
	}
	switch last := r.latest; {
	case last.Refused:
		return fmt.Sprintf("was recording %d traces already, and took no part in this one", mostTraces)
	case gaps:
		return "sent events that did not arrive"
	case last.Batch.FullAt > 0:
		return fmt.Sprintf("filled its buffer of %d events after %v, and recorded no more", most, last.Batch.FullAt.Round(time.Millisecond))
	case !last.Last:
		return "fell silent, and its last events are missing"
	default:
		return ""
	}
}
