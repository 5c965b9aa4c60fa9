package natsbus

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/transport/link"
)

const (
	// A request that reaches a cluster in mid-election is never answered, so attempts start short.
	firstAttempt = 500 * time.Millisecond
	lastAttempt  = 4 * time.Second

	// minPatience outlasts several elections, however short DeadAfter is.
	minPatience = 30 * time.Second

	// replicaPatience is how long a cluster that is still forming has to find room for more replicas.
	replicaPatience = 2 * time.Second

	maxReplicas = 3
	maxKey      = 512 // encoded; a longer key is hashed
)

// JetStream's error codes that nats.go does not name.
const (
	codeNoPeers      jetstream.ErrorCode = 10005
	codeNoResources  jetstream.ErrorCode = 10023
	codeMaxStreams   jetstream.ErrorCode = 10027
	codeNoStorage    jetstream.ErrorCode = 10047
	codeNotClustered jetstream.ErrorCode = 10074
	codeNeedMaxBytes jetstream.ErrorCode = 10113
)

type arbiter struct {
	open atomic.Pointer[bucket]
	seen atomic.Bool // JetStream has answered, so its absence is an outage
	used atomic.Bool // a write has been seen in the bucket, so an empty one is another
}

// A bucket is used through its stream, since the key-value client reads from followers.
type bucket struct {
	js     jetstream.JetStream
	stream jetstream.Stream
}

// A final error is one that another attempt would not cure.
type final struct{ error }

// Bucket returns the name of the namespace's key-value bucket: "troupe-" and the namespace if that is
// short and has only lower-case letters, digits, '-' and '_', and else "troupe_" and a hash of it.
func (b *Bus) Bucket() string {
	if ns := b.namespace; len(ns) <= 64 && ns == strings.ToLower(ns) && !strings.Contains(ns, "%") {
		return "troupe-" + ns
	}
	return "troupe_" + digest(b.namespace)
}

func digest(s string) string {
	sum := sha256.Sum256([]byte(s))
	return fmt.Sprintf("%x", sum[:16])
}

func (b *Bus) keySubject(key string) string {
	token := string(appendEscaped(nil, key, '='))
	if token == "" || len(token) > maxKey {
		token = "/" + digest(key)
	}
	return "$KV." + b.Bucket() + "." + token
}

// An operation is an attempt on one key. It must be safe to repeat, whatever became of the last.
type operation func(context.Context, shelf) (record, error)

// consult repeats op until it succeeds or fails for good, ctx ends, or the node is cut off.
func (b *Bus) consult(ctx context.Context, verb, key string, op operation) (r record, err error) {
	defer func() {
		if err != nil {
			r, err = record{}, fmt.Errorf("%s %.80q: %w", verb, key, err)
		}
	}()
	if err := ctx.Err(); err != nil {
		return r, err
	}
	self := b.Link(b.self)
	defer self.Watch()()

	// The connection may block whatever its context says, so the attempts run apart from the caller.
	type outcome struct {
		record
		err error
	}
	var last atomic.Pointer[error]
	result := make(chan outcome, 1)
	patience := max(link.Patience*b.cfg.DeadAfter, minPatience)
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	spawn(func() {
		if r, err := b.persist(limited, self, b.keySubject(key), op, &last); err == nil || limited.Err() == nil {
			result <- outcome{r, err}
		}
	})
	select {
	case o := <-result:
		return o.record, o.err
	case <-b.done.c:
		return r, self.Err()
	case <-limited.Done():
	}
	if err = ctx.Err(); err == nil {
		err = fmt.Errorf("JetStream was unavailable for %v: check that most of its servers are up", patience)
	}
	if cause := last.Load(); cause != nil {
		err = fmt.Errorf("%w (last attempt: %s)", err, (*cause).Error())
	}
	return r, err
}

// persist makes the attempts of consult, and leaves the error of the latest in last.
func (b *Bus) persist(ctx context.Context, self *Link, subject string, op operation, last *atomic.Pointer[error]) (record, error) {
	_, old := refusal(b.nc, nil)
	opener := opener{Bus: b, replicas: maxReplicas}
	timeout, pause := firstAttempt, time.Millisecond
	for self.Err() == nil {
		r, err := opener.attempt(ctx, timeout, subject, op)
		if f, ok := errors.AsType[final](err); ok {
			return r, f.error
		}
		if err == nil || ctx.Err() != nil {
			return r, err
		}
		last.Store(&err)
		if errors.Is(err, context.DeadlineExceeded) {
			timeout = min(2*timeout, lastAttempt)
			if err := b.arbiterRefused(old); err != nil {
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

// arbiterRefused returns an error if permissions are why JetStream does not answer.
func (b *Bus) arbiterRefused(old error) error {
	// The inbox is subscribed to once, so its refusal stands however old it is.
	subject, err := refusal(b.nc, nil)
	inbox := strings.HasPrefix(subject, nats.InboxPrefix) || b.nc.Opts.InboxPrefix != "" && strings.HasPrefix(subject, b.nc.Opts.InboxPrefix+".")
	ours := subject == "$JS.API.INFO" || strings.HasPrefix(subject, "$") && strings.Contains(subject, b.Bucket())
	if inbox || ours && !errors.Is(err, old) {
		return fmt.Errorf("%w: allow this user the arbiter's subjects, which the documentation of package natsbus lists", err)
	}
	return nil
}

// An opener finds or makes the bucket, over the attempts of one call.
type opener struct {
	*Bus
	replicas int
	refused  time.Time // when the cluster first lacked the servers for that many
	absent   int       // answers in a row that there is no JetStream
}

func (o *opener) attempt(ctx context.Context, timeout time.Duration, subject string, op operation) (record, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	bkt := o.arbiter.open.Load()
	if bkt == nil {
		var err error
		if bkt, err = o.open(ctx); err != nil {
			return record{}, err
		}
		o.arbiter.open.Store(bkt)
	}
	r, err := op(ctx, shelf{*bkt, subject})
	if err == nil && (r.revision > 0 || r.value != nil) {
		o.arbiter.used.Store(true)
	}
	if errors.Is(err, jetstream.ErrNoStreamResponse) || errors.Is(err, jetstream.ErrStreamNotFound) {
		// An election, or the bucket is gone. Opening it again tells which.
		o.arbiter.open.CompareAndSwap(bkt, nil)
	}
	return r, err
}

func (o *opener) open(ctx context.Context) (*bucket, error) {
	js, err := jetstream.New(o.nc)
	if err != nil {
		return nil, final{err}
	}
	if err := o.findJetStream(ctx, js); err != nil {
		return nil, err
	}
	// Read before asking: another call of this node may make the bucket while this one finds none.
	used := o.arbiter.used.Load()
	stream, err := js.Stream(ctx, "KV_"+o.Bucket())
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		// A cluster may deny a stream that it has, and then creating it succeeds and changes nothing.
		if stream, err = o.create(ctx, js); err == nil && used && stream.CachedInfo().State.LastSeq == 0 {
			o.complain("the arbiter's bucket had vanished, and earlier decisions with it", "bucket", o.Bucket())
		}
	}
	if err != nil {
		return nil, err
	}
	if cfg := stream.CachedInfo().Config; cfg.AllowDirect || cfg.Storage != jetstream.FileStorage || cfg.MaxAge != 0 {
		return nil, final{fmt.Errorf("the bucket %s could forget a decision or read a stale one: give it file storage, no TTL and no direct gets, or delete it", o.Bucket())}
	}
	o.arbiter.seen.Store(true)
	return &bucket{js, stream}, nil
}

func (o *opener) findJetStream(ctx context.Context, js jetstream.JetStream) error {
	if o.arbiter.seen.Load() {
		return nil
	}
	_, err := js.AccountInfo(ctx)
	switch {
	case errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return final{fmt.Errorf("%w for this account: enable it in the account's settings", ErrNoJetStream)}
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled):
		// A server that has just joined a cluster may not know yet that others have it.
		if o.absent++; o.absent > 10 || o.nc.ConnectedClusterName() == "" {
			return final{fmt.Errorf("%w: start it with -js, or add a jetstream block to its configuration", ErrNoJetStream)}
		}
	default:
		o.absent = 0
	}
	return err
}

// create makes the bucket with as many replicas as there is room for. Of nodes that try at once, each
// either succeeds or finds the bucket on its next attempt.
func (o *opener) create(ctx context.Context, js jetstream.JetStream) (jetstream.Stream, error) {
	if o.nc.ConnectedClusterName() == "" && o.nc.IsConnected() {
		o.replicas = 1
	}
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{
		Name:              "KV_" + o.Bucket(),
		Description:       "troupe's decisions",
		Subjects:          []string{"$KV." + o.Bucket() + ".>"},
		Storage:           jetstream.FileStorage,
		Replicas:          o.replicas,
		MaxMsgsPerSubject: 1,
		Discard:           jetstream.DiscardNew,
		AllowRollup:       true,
		DenyDelete:        true,
	})
	switch code := errorCode(err); {
	case code == codeNotClustered:
		o.replicas = 1
	case code == codeNoPeers && o.replicas > 1:
		if o.refused.IsZero() {
			o.refused = time.Now()
		} else if time.Since(o.refused) > replicaPatience {
			o.replicas, o.refused = o.replicas-1, time.Time{}
			o.complain("the cluster has too few servers to keep the arbiter through the loss of one", "error", err)
		}
	case code == codeNoResources, code == codeMaxStreams, code == codeNoStorage, code == codeNeedMaxBytes:
		return nil, final{fmt.Errorf("create the bucket %s: %w: raise the account's JetStream limits", o.Bucket(), err)}
	}
	return stream, err
}
