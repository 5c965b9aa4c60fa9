package kv

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/natspath"
)

const (
	// A request that reaches a cluster in mid-election is never answered, so attempts start short.
	firstAttempt = 500 * time.Millisecond
	lastAttempt  = 4 * time.Second
)

// An operation is an attempt on one key. It must be safe to repeat, whatever became of the last.
type operation func(context.Context, keyRef) (record, error)

// withRetry repeats op until it succeeds or fails for good, ctx ends, or the node is cut off.
func (s *Store) withRetry(ctx context.Context, verb, key string, op operation) (r record, err error) {
	defer func() {
		if err != nil {
			r, err = record{}, fmt.Errorf("%s %.80q: %w", verb, key, err)
		}
	}()
	if err := ctx.Err(); err != nil {
		return r, err
	}
	self := s.cfg.SelfLink()
	defer self.Watch()()

	// The connection may block whatever its context says, so the attempts run apart from the caller.
	type outcome struct {
		record
		err error
	}
	var last atomic.Pointer[error]
	result := make(chan outcome, 1)
	limited, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	go func() {
		// A label tells which rank is running, and would pass to the goroutine of the inbox's subscription.
		pprof.SetGoroutineLabels(context.Background())
		if r, err := s.retry(limited, self, s.keySubject(key), op, &last); err == nil || limited.Err() == nil {
			result <- outcome{r, err}
		}
	}()
	select {
	case o := <-result:
		return o.record, o.err
	case <-s.cfg.Closed:
		return r, self.Err()
	case <-limited.Done():
	}
	if err = ctx.Err(); err == nil {
		err = fmt.Errorf("JetStream was unavailable for %v: check that most of its servers are up, or all if the cluster is new", s.cfg.Timeout)
	}
	if cause := last.Load(); cause != nil {
		err = fmt.Errorf("%w (last attempt: %s)", err, (*cause).Error())
	}
	return r, err
}

// retry makes the attempts of withRetry, and leaves the error of the latest in last.
func (s *Store) retry(ctx context.Context, self Link, subject string, op operation, last *atomic.Pointer[error]) (record, error) {
	_, old := natspath.Refusal(s.cfg.Conn(), nil)
	opener := s.opener()
	timeout, pause := firstAttempt, time.Millisecond
	for self.Err() == nil {
		r, err := s.attempt(ctx, opener, timeout, subject, op)
		if err == nil || stream.IsPermanent(err) || ctx.Err() != nil {
			return r, err
		}
		silence := errors.Is(err, context.DeadlineExceeded)
		if limit := natspath.SubscriptionLimit(s.cfg.Conn()); silence && limit != nil {
			err = fmt.Errorf("%w, perhaps since a reconnect met this: %w", err, limit)
		}
		last.Store(&err)
		if silence {
			timeout = min(2*timeout, lastAttempt)
			if err := s.refusal(old); err != nil {
				return r, err
			}
		}
		select {
		case <-time.After(pause/2 + rand.N(pause)):
			pause = min(2*pause, 200*time.Millisecond)
		case <-ctx.Done():
			return r, ctx.Err()
		}
	}
	return record{}, self.Err()
}

// refusal returns an error if the server's permissions or limits are why JetStream does not answer.
func (s *Store) refusal(old error) error {
	// The inbox is subscribed to once, so its refusal stands however old it is.
	nc := s.cfg.Conn()
	if err := natspath.SubscriptionLimit(nc); err != nil && !s.cfg.Streams.Seen() {
		return err
	}
	subject, err := natspath.Refusal(nc, nil)
	inbox := strings.HasPrefix(subject, nats.InboxPrefix) || nc.Opts.InboxPrefix != "" && strings.HasPrefix(subject, nc.Opts.InboxPrefix+".")
	ours := subject == s.cfg.Streams.APIPrefix()+"INFO" || strings.HasPrefix(subject, "$") && strings.Contains(subject, s.name)
	switch {
	case inbox:
		return fmt.Errorf("%w: allow this user its inboxes, or set the prefix that it is held to (NATS_INBOX_PREFIX)", err)
	case ours && !errors.Is(err, old):
		return fmt.Errorf("%w: allow this user the arbiter's subjects, which docs/servers.md lists", err)
	}
	return nil
}
