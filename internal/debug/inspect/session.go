package inspect

import (
	"time"

	"github.com/troupe/troupe/internal/debug/timeline"
	"github.com/troupe/troupe/internal/encoding/codec"
)

const (
	// traceBeat is how often an asker repeats its question, and a node delivers.
	traceBeat = 100 * time.Millisecond
	// traceLease is how many beats a node goes on recording for an asker that it no longer hears.
	traceLease = 30
	// mostTraces is how many traces a node records at once. As many more are told so.
	mostTraces = 4
)

// A session is a node's part in one trace.
type session struct {
	stop chan struct{}

	// Guarded by Responder.mu.
	lease   int
	ahead   int64
	stopped bool
}

// steerTrace is called with r.mu held.
func (r *Responder) steerTrace(q question) {
	ahead, s := time.Now().UnixNano()-q.Sent, r.traces[q.ID]
	switch {
	case s == nil && q.Kind == askTrace && len(r.traces) < 2*mostTraces:
		s = &session{stop: make(chan struct{}), lease: traceLease, ahead: ahead}
		refused := len(r.traces) >= mostTraces
		r.traces[q.ID] = s
		r.working.Go(func() { r.trace(q, s, refused) })
	case s == nil || s.stopped:
	case q.Kind == stopTrace:
		s.stopped = true
		close(s.stop)
	default:
		s.lease, s.ahead = traceLease, min(s.ahead, ahead)
	}
}

func (r *Responder) trace(q question, s *session, refused bool) {
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.traces, q.ID)
	}()
	var recorder *timeline.Recorder
	if !refused {
		recorder = timeline.Record(r.host.Tap(), timeline.MostEvents)
	}
	out, beats := r.outlet(q), time.NewTicker(traceBeat)
	defer beats.Stop()
	out.acknowledge()
	for d := (delivery{Refused: refused}); !d.Last; {
		select {
		case <-beats.C:
		case <-s.stop:
			d.Last = true
		case <-r.closing:
			d.Last = true
		}
		r.mu.Lock()
		s.lease--
		d.Last, d.Ahead = d.Last || s.lease <= 0, s.ahead
		r.mu.Unlock()

		if recorder != nil {
			if d.Last {
				recorder.Stop()
				r.host.ShowWaits(recorder)
			}
			d.Batch = recorder.Take()
		}
		d.Sent = time.Now().UnixNano()
		if data, err := codec.Append(nil, d); err == nil {
			out.send(data)
		}
	}
}
