package kv

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// replicaWait is how long a cluster that is still forming has to find room for more replicas.
	replicaWait = 2 * time.Second

	maxReplicas = 3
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

// A bucket is used through its stream, since the key-value client reads from followers.
type bucket struct {
	js     jetstream.JetStream
	stream jetstream.Stream
}

// bucketName shows the namespace if that is safe as the name of a folder on any system, and else its hash.
func bucketName(ns string) string {
	if len(ns) <= 64 && ns == strings.ToLower(ns) && !strings.Contains(ns, "%") {
		return "troupe-" + ns
	}
	return "troupe_" + digest(ns)
}

// An opener finds or makes the bucket, over the attempts of one call.
type opener struct {
	*Store
	replicas int
	refused  time.Time // when the cluster first lacked the servers for that many
	absent   int       // answers in a row that there is no JetStream
}

func (o *opener) attempt(ctx context.Context, timeout time.Duration, subject string, op operation) (record, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	bkt := o.opened.Load()
	if bkt == nil {
		var err error
		if bkt, err = o.open(ctx); err != nil {
			return record{}, err
		}
		o.opened.Store(bkt)
	}
	r, err := op(ctx, keyRef{*bkt, subject})
	if err == nil && (r.revision > 0 || r.value != nil) {
		o.used.Store(true)
	}
	if errors.Is(err, jetstream.ErrNoStreamResponse) || errors.Is(err, jetstream.ErrStreamNotFound) {
		// An election, or the bucket is gone. Opening it again tells which.
		o.opened.CompareAndSwap(bkt, nil)
	}
	return r, err
}

func (o *opener) open(ctx context.Context) (*bucket, error) {
	js, err := jetstream.New(o.nc)
	if err != nil {
		return nil, permanent{err}
	}
	if err := o.findJetStream(ctx, js); err != nil {
		return nil, err
	}
	// Read before asking: another call of this node may make the bucket while this one finds none.
	used := o.used.Load()
	stream, err := js.Stream(ctx, "KV_"+o.name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		// A cluster may deny a stream that it has, and then creating it succeeds and changes nothing.
		if stream, err = o.create(ctx, js); err == nil && used && stream.CachedInfo().State.LastSeq == 0 {
			o.cfg.Warn("the arbiter's bucket had vanished, and earlier decisions with it", "bucket", o.name)
		}
	}
	if err != nil {
		return nil, err
	}
	if cfg := stream.CachedInfo().Config; cfg.AllowDirect || cfg.Storage != jetstream.FileStorage || cfg.MaxAge != 0 {
		return nil, permanent{fmt.Errorf("the bucket %s could forget a decision or read a stale one: give it file storage, no TTL and no direct gets, or delete it", o.name)}
	}
	o.seen.Store(true)
	return &bucket{js, stream}, nil
}

func (o *opener) findJetStream(ctx context.Context, js jetstream.JetStream) error {
	if o.seen.Load() {
		return nil
	}
	_, err := js.AccountInfo(ctx)
	switch {
	case errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return permanent{fmt.Errorf("%w for this account: enable it in the account's settings", ErrNoJetStream)}
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled):
		// A server that has just joined a cluster may not know yet that others have it.
		if o.absent++; o.absent > 10 || o.nc.ConnectedClusterName() == "" {
			return permanent{fmt.Errorf("%w: start it with -js, or add a jetstream block to its configuration", ErrNoJetStream)}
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
		Name:              "KV_" + o.name,
		Description:       "troupe's decisions",
		Subjects:          []string{"$KV." + o.name + ".>"},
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
		} else if time.Since(o.refused) > replicaWait {
			o.replicas, o.refused = o.replicas-1, time.Time{}
			o.cfg.Warn("the cluster has too few servers to keep the arbiter through the loss of one", "error", err)
		}
	case code == codeNoResources, code == codeMaxStreams, code == codeNoStorage, code == codeNeedMaxBytes:
		return nil, permanent{fmt.Errorf("create the bucket %s: %w: raise the account's JetStream limits", o.name, err)}
	}
	return stream, err
}
