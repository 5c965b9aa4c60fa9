package keystore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/pprof"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/natspath"
)

const (
	// The window bounds the requests in flight, since a server drops what its queues cannot hold.
	windowRequests = 512
	windowBytes    = 16 << 20

	// answerWait is how long a request waits once a later one has been answered, or while none is.
	answerWait = 1500 * time.Millisecond

	// missingWait is for how long the servers must deny the stream. A cluster may do so briefly for one that it has.
	missingWait = time.Second
)

// JetStream's answers to the removal of a message that is gone.
const (
	codeNoSequence   jetstream.ErrorCode = 10043
	codeDeleteFailed jetstream.ErrorCode = 10057
)

var (
	errNoAnswer = errors.New("JetStream did not answer")
	errClosed   = stream.Permanent(errors.New("the store is closed"))
)

// A Result ends an operation. [stream.LostRace] and [stream.IsPermanent] tell what its error means. After
// any other the operation may have taken effect, or yet do so.
type Result struct {
	Revision uint64 // 0 if there is no record
	Data     []byte
	Err      error

	count int // of the messages in a batch
}

// The methods that take a func do not block. They make one attempt, and call it once, on a goroutine that
// it must not hold up.

// Load reads the record that has a [Store.Subject]. A leader that has been deposed may give an old one.
func (s *Store) Load(subject string, done func(Result)) {
	body, _ := json.Marshal(map[string]string{"last_by_subj": subject}) // cannot fail
	s.pipe.send(&request{subject: s.api("MSG.GET"), body: body, done: func(r Result) {
		if errors.Is(r.Err, jetstream.ErrMsgNotFound) {
			r.Err = nil
		}
		done(r)
	}})
}

// Write stores a record if the last is at a revision, which is 0 if there is none.
func (s *Store) Write(subject string, data []byte, revision uint64, done func(Result)) {
	s.pipe.send(&request{subject: subject, body: data, write: true, conditional: true, revision: revision, done: done})
}

// Remove removes the record of a revision, if that is still there.
func (s *Store) Remove(revision uint64, done func(Result)) {
	body := append(strconv.AppendUint([]byte(`{"no_erase":true,"seq":`), revision, 10), '}')
	s.pipe.send(&request{subject: s.api("MSG.DELETE"), body: body, done: func(r Result) {
		if api, ok := errors.AsType[*jetstream.APIError](r.Err); ok && (api.ErrorCode == codeNoSequence || api.ErrorCode == codeDeleteFailed) {
			r.Err = nil
		}
		done(r)
	}})
}

// File stores a hint.
func (s *Store) File(key string, h record.Hint, done func(Result)) {
	s.pipe.send(&request{subject: s.hintSubject(key, h), write: true, done: done})
}

// Unfile tries to remove a hint.
func (s *Store) Unfile(key string, h record.Hint, done func()) {
	s.Load(s.hintSubject(key, h), func(r Result) {
		if r.Revision == 0 {
			done()
			return
		}
		s.Remove(r.Revision, func(Result) { done() })
	})
}

func (s *Store) api(verb string) string {
	return s.client.APIPrefix() + "STREAM." + verb + "." + s.name
}

// Close fails the operations that are under way, and all later ones.
func (s *Store) Close() {
	p := &s.pipe
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.wake()
}

type request struct {
	subject     string
	body        []byte
	write       bool // of a message, and not a call of the API
	conditional bool
	revision    uint64
	done        func(Result)

	members []*request // if it is a batch
	alone   bool       // it was in a batch that was refused

	number uint64
	place  int // among the requests in flight when it was sent, from 1
	sent   time.Time
}

// A pipe sends a store's requests without a goroutine for each. Its own publishes, since that may block.
type pipe struct {
	store *Store

	mu      sync.Mutex
	work    chan struct{} // nil unless its goroutine runs
	closed  bool
	queue   []*request
	batcher batcher
	flying  map[uint64]*request
	bytes   int    // in flight
	last    uint64 // the number of the latest request that was sent,
	highest uint64 // and of the latest that was answered
	heard   time.Time
	missing time.Time // since when the servers have denied the stream
	probing bool
}

func (p *pipe) send(r *request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.write {
		p.batcher.waiting = append(p.batcher.waiting, r)
	} else {
		p.queue = append(p.queue, r)
	}
	if p.work == nil {
		p.work, p.flying = make(chan struct{}, 1), map[uint64]*request{}
		go p.run(p.work)
	}
	p.wake()
}

func (p *pipe) wake() {
	select {
	case p.work <- struct{}{}:
	default:
	}
}

func (p *pipe) run(work <-chan struct{}) {
	pprof.SetGoroutineLabels(context.Background()) // or it and its subscription would keep an actor's rank
	out := outlet{pipe: p}
	defer out.unsubscribe()
	ticker := time.NewTicker(answerWait / 4)
	defer ticker.Stop()
	var taken []*request
	for {
		select {
		case <-work:
		case <-ticker.C:
			p.expire()
		}
		var open bool
		if taken, open = p.take(taken[:0]); !open {
			for _, r := range taken {
				r.done(Result{Err: errClosed})
			}
			return
		}
		for i, r := range taken {
			if err := out.publish(r); err != nil {
				p.finish(r.number, Result{Err: err}, false)
			}
			taken[i] = nil
		}
	}
}

// take returns the requests that the window has room for or, once the store is closed, all.
func (p *pipe) take(taken []*request) (_ []*request, open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		for _, r := range p.flying {
			taken = append(taken, r)
		}
		taken = append(append(taken, p.queue...), p.batcher.waiting...)
		p.work, p.flying, p.queue, p.batcher = nil, nil, nil, batcher{}
		return taken, false
	}
	p.releaseWrites()
	for now := time.Now(); len(taken) < len(p.queue) && len(p.flying) < windowRequests && p.bytes < windowBytes; {
		r := p.queue[len(taken)]
		p.last++
		r.number, r.place, r.sent = p.last, len(p.flying)+1, now
		p.flying[r.number], p.bytes, taken = r, p.bytes+len(r.body), append(taken, r)
	}
	if clear(p.queue[:len(taken)]); len(taken) == len(p.queue) && cap(p.queue) <= windowRequests {
		p.queue = p.queue[:0]
	} else {
		p.queue = p.queue[len(taken):]
	}
	return taken, true
}

func (p *pipe) expire() {
	var late []uint64
	p.mu.Lock()
	for number, r := range p.flying {
		if time.Since(r.sent) > answerWait && (number < p.highest || time.Since(p.heard) > answerWait) {
			late = append(late, number)
		}
	}
	p.mu.Unlock()
	if late == nil {
		return
	}
	err := errNoAnswer
	if limit := natspath.SubscriptionLimit(p.store.cfg.Conn()); limit != nil {
		err = fmt.Errorf("%w, perhaps since the subscription for its answers met this: %w", err, limit)
	}
	for _, number := range late {
		p.finish(number, Result{Err: err}, false)
	}
}

func (p *pipe) finish(number uint64, result Result, answered bool) {
	p.mu.Lock()
	r := p.flying[number]
	if answered {
		p.highest, p.heard = max(p.highest, number), time.Now()
	}
	if r == nil {
		p.mu.Unlock()
		return
	}
	delete(p.flying, number)
	p.batcher.ended(r, result.Err == nil)
	if p.bytes -= len(r.body); len(p.queue)+len(p.batcher.waiting) > 0 {
		p.wake()
	}
	result.Err = p.judge(stream.Explain(result.Err))
	p.mu.Unlock()
	r.done(result)
}

// judge tells a stream that is gone from one that is between leaders. Nobody answers a write to either.
func (p *pipe) judge(err error) error {
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		if p.missing.IsZero() {
			p.missing = time.Now()
		}
	case errors.Is(err, errNoAnswer), errors.Is(err, nats.ErrNoResponders):
		if !p.probing {
			p.probing = true
			p.queue = append(p.queue, &request{subject: p.store.api("INFO"), done: func(Result) {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.probing = false
			}})
			p.wake()
		}
	default:
		p.missing = time.Time{}
	}
	if !p.missing.IsZero() && time.Since(p.missing) >= missingWait {
		return p.store.noSet()
	}
	return err
}

// An outlet is a pipe's side of the node's connection, which may be replaced.
type outlet struct {
	pipe   *pipe
	conn   *nats.Conn
	sub    *nats.Subscription
	inbox  string // with its last dot
	header nats.Header
}

func (o *outlet) unsubscribe() {
	if o.sub != nil {
		_ = o.sub.Unsubscribe() // fails only if it has ended
	}
	o.conn, o.sub = nil, nil
}

func (o *outlet) publish(r *request) (err error) {
	if conn := o.pipe.store.cfg.Conn(); conn != o.conn {
		o.unsubscribe()
		inbox := conn.NewInbox() + "."
		if o.sub, err = conn.Subscribe(inbox+"*", func(m *nats.Msg) {
			number, _ := strconv.ParseUint(m.Subject[len(inbox):], 36, 64) // no request has the number 0
			o.pipe.finish(number, resultOf(m), true)
		}); err != nil {
			return err
		}
		o.conn, o.inbox, o.header = conn, inbox, nats.Header{jetstream.ExpectedLastSubjSeqHeader: {""}}
	}
	reply := o.inbox + strconv.FormatUint(r.number, 36)
	if r.members != nil {
		return publishBatch(o.conn, r.members, reply)
	}
	m := nats.Msg{Subject: r.subject, Reply: reply, Data: r.body}
	if r.conditional {
		o.header[jetstream.ExpectedLastSubjSeqHeader][0] = strconv.FormatUint(r.revision, 10)
		m.Header = o.header
	}
	return o.conn.PublishMsg(&m)
}

func resultOf(m *nats.Msg) Result {
	if len(m.Data) == 0 {
		return Result{Err: nats.ErrNoResponders}
	}
	if bytes.HasPrefix(m.Data, []byte(`{"stream":`)) { // the usual acknowledgement, which is worth a short cut
		_, rest, _ := bytes.Cut(m.Data, []byte(`"seq":`))
		if revision, err := strconv.ParseUint(string(bytes.TrimSuffix(rest, []byte("}"))), 10, 64); err == nil && revision > 0 {
			return Result{Revision: revision}
		}
	}
	var answer struct {
		Error   *jetstream.APIError
		Seq     uint64
		Count   int
		Message struct {
			Seq  uint64
			Data []byte
		}
	}
	if err := json.Unmarshal(m.Data, &answer); err != nil {
		return Result{Err: err}
	}
	if answer.Error != nil {
		return Result{Err: answer.Error}
	}
	return Result{Revision: cmp.Or(answer.Seq, answer.Message.Seq), Data: answer.Message.Data, count: answer.Count}
}
