package comm

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/report/waitfor"
)

// logStallAfter is how long a job without FailOnStall is stuck before it says so.
const logStallAfter = 30 * time.Second

// A stallWatch notices when nothing in a job moves. Each node samples its ranks' counters, which
// costs the ranks nothing. The coordinator, once stuck itself, polls the other nodes.
type stallWatch struct {
	job    *Job
	limit  time.Duration
	ticker *time.Ticker
	moves  uint64
	since  time.Time // zero unless all ranks have been parked since then
	logged bool
}

// A poll is the coordinator's question to the other nodes. It is guarded by job.mu.
type poll struct {
	number   uint64
	awaited  map[*peer]bool
	reports  []stallReport
	asker    *peer // whom this node owes an answer
	question uint64
}

// A stallReport is a node's answer. The ranks in its Share are unchecked: package waitfor ignores
// those that do not exist.
type stallReport struct {
	Question uint64
	Stuck    bool
	Share    waitfor.Share
}

func newStallWatch(j *Job) *stallWatch {
	limit := j.spec.FailOnStall
	if limit <= 0 {
		limit = logStallAfter
	}
	return &stallWatch{job: j, limit: limit, ticker: time.NewTicker(max(limit/8, time.Millisecond))}
}

func (w *stallWatch) tick() {
	j := w.job
	j.mu.Lock()
	asker, question := j.poll.asker, j.poll.question
	j.poll.asker = nil
	coordinates := j.view.Coordinates()
	j.mu.Unlock()

	stuck := w.sample() && j.failure.Load() == nil
	if asker != nil {
		if body, err := codec.Append(nil, w.report(question, stuck)); err == nil {
			asker.tell(packetStuck, body)
		}
	}
	if coordinates && !w.logged {
		w.coordinate(stuck)
	}
}

// sample reports whether the local ranks have all been parked, or gone, for the whole limit.
func (w *stallWatch) sample() bool {
	var moves uint64
	for i := range w.job.ranks {
		r := &w.job.ranks[i]
		goroutines, n := r.waiter.Parked()
		if goroutines == 0 && !r.returned.Load() {
			w.since = time.Time{}
			return false
		}
		moves += n
	}
	if moves != w.moves || w.since.IsZero() {
		w.moves, w.since = moves, time.Now()
	}
	return time.Since(w.since) >= w.limit
}

func (w *stallWatch) report(question uint64, stuck bool) stallReport {
	j, report := w.job, stallReport{Question: question}
	if !stuck {
		return report
	}
	report.Share = j.survey(nil).share
	// A rank whose own goroutine computes while another listens must not be failed. But it may as
	// well be waiting for that one, so it does not keep a stall out of the log.
	blocked := map[int]bool{}
	for i := range report.Share.Waits {
		wait := &report.Share.Waits[i]
		wait.Waited, wait.Brief = w.limit, false
		for _, rank := range wait.Ranks {
			blocked[rank] = blocked[rank] || !wait.Aside || j.spec.FailOnStall <= 0
		}
	}
	for i := range j.ranks {
		if r := &j.ranks[i]; !blocked[r.world] && !r.returned.Load() {
			return stallReport{Question: question}
		}
	}
	report.Stuck = w.sample()
	return report
}

func (w *stallWatch) coordinate(stuck bool) {
	j := w.job
	j.mu.Lock()
	reports, complete := j.poll.collect(j, stuck)
	j.mu.Unlock()
	// The others come first, since this node's own report wakes all its ranks.
	if !complete || slices.ContainsFunc(reports, func(r stallReport) bool { return !r.Stuck }) {
		return
	}
	own := w.report(0, stuck)
	if !own.Stuck {
		return
	}
	var (
		shares   []waitfor.Share
		waits    int
		inFlight int64
	)
	for _, report := range append(reports, own) {
		shares = append(shares, report.Share)
		waits += len(report.Share.Waits)
		inFlight += report.Share.InFlight
	}
	switch {
	case inFlight != 0 || waits == 0:
	case j.spec.FailOnStall > 0:
		j.abort(fmt.Errorf("%w: %s", ErrStalled, j.explain(shares)))
	default:
		w.logged = true
		j.node.log.Warn("troupe: "+ErrStalled.Error(), "job", j.spec.Name, "waits", j.explain(shares))
	}
}

// explain words a stall. Every rank that does not wait in one has ended.
func (j *Job) explain(shares []waitfor.Share) string {
	job := waitfor.Job{ID: j.run.key(), Name: j.spec.Name, Ranks: make([]waitfor.Rank, len(j.roster.members)), Shares: shares}
	waiting := map[int]bool{}
	for _, share := range shares {
		for _, w := range share.Waits {
			for _, rank := range w.Ranks {
				waiting[rank] = true
			}
		}
	}
	for rank := range job.Ranks {
		job.Ranks[rank] = waitfor.Rank{Node: j.roster.identity(rank).peer.node.Name, Ended: !waiting[rank]}
	}
	failed, causes := j.failures()
	for _, rank := range failed {
		job.Ranks[rank].Failed, job.Ranks[rank].Cause = true, causes[rank]
	}
	return waitfor.Sentence(waitfor.Explain([]waitfor.Job{job})[0])
}

// collect returns the other nodes' reports if all have come since the coordinator got stuck, and
// asks for more.
func (p *poll) collect(j *Job, stuck bool) (reports []stallReport, complete bool) {
	if !stuck {
		p.awaited = nil
		return nil, false
	}
	for other := range p.awaited {
		if other.Lost() == nil {
			return nil, false
		}
	}
	reports, complete = p.reports, p.awaited != nil
	p.number++
	p.awaited, p.reports = map[*peer]bool{}, nil
	for _, other := range j.peers {
		if other != j.self && other.Lost() == nil {
			p.awaited[other] = true
			other.tell(packetPoll, wire.AppendUint(nil, p.number))
		}
	}
	return reports, complete
}

func (p *poll) asked(from *peer, r *wire.Reader) { p.asker, p.question = from, r.Uint() }

func (p *poll) answered(from *peer, r *wire.Reader) {
	var report stallReport
	if codec.Unmarshal(r.Rest(), &report) != nil {
		r.Reject()
	} else if report.Question == p.number && p.awaited[from] {
		delete(p.awaited, from)
		p.reports = append(p.reports, report)
	}
}
