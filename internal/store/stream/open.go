package stream

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// replicaWait is how long a cluster that is still forming has to find room for more replicas.
	replicaWait = 2 * time.Second

	// minReserve is the least max_bytes that a stream is made with.
	minReserve = 64 << 10

	// A server says "no responders" only if nobody at all subscribes, so someone who watches ">" turns
	// the absence of JetStream into silence. Silence means absence after loneSilence at a server that
	// stands alone, and after electionSilence at one that may lead to a cluster without a leader.
	loneSilence     = 3 * time.Second
	electionSilence = 11 * time.Second
)

// An Opener finds or makes one stream, over the attempts of one call. It is not safe for concurrent use.
type Opener struct {
	*Client
	want    jetstream.StreamConfig
	reserve int64

	crowded time.Time // when the cluster first lacked the servers for want.Replicas
	fewer   error     // why want.Replicas was lowered, if that deserves a warning
	absent  int       // answers in a row that there is no JetStream
	silent  time.Time // since when nothing has answered
}

// Opener returns an Opener for the stream that want describes. It chooses Replicas itself. If the
// account demands MaxBytes, the stream gets reserve, or as much of that as the account has.
func (c *Client) Opener(want jetstream.StreamConfig, reserve int64) *Opener {
	want.Replicas = Replicas
	return &Opener{Client: c, want: want, reserve: reserve}
}

// Open makes one attempt, and reports whether it found the stream missing. The caller gives ctx a short
// deadline, since a request that meets an election is never answered, and calls again after any error
// that is not [Permanent]. The settings of a stream that exists are the caller's to check.
func (o *Opener) Open(ctx context.Context, js jetstream.JetStream) (s jetstream.Stream, missing bool, err error) {
	if own, ok := js.Conn().Opts.InProcessServer.(OwnServer); ok && own.CarryingOver() {
		return nil, false, errors.New("the cluster has yet to take over its members' old stores: start all of them")
	}
	if !o.seen.Load() {
		if err := o.findJetStream(ctx, js); err != nil {
			return nil, false, WithMissingMembers(js.Conn(), err)
		}
		o.seen.Store(true)
	}
	if s, err = js.Stream(ctx, o.want.Name); !errors.Is(err, jetstream.ErrStreamNotFound) {
		if err == nil && lacksReplicas(s.CachedInfo()) {
			o.cfg.Warn("a stream has too few replicas to outlast the loss of a server: if the cluster has three, run nats stream edit --replicas 3",
				"stream", o.want.Name, "replicas", s.CachedInfo().Config.Replicas)
		}
		return s, false, err
	}
	// Of nodes that try at once, each either succeeds or finds the stream on its next attempt.
	for again := true; again; {
		s, err = js.CreateStream(ctx, o.want)
		again = err != nil && o.askForLess(err)
	}
	if err != nil {
		return nil, true, Explain(fmt.Errorf("create the stream %s: %w", o.want.Name, err))
	}
	if o.fewer != nil && lacksReplicas(s.CachedInfo()) {
		o.cfg.Warn("the cluster has too few servers, or the account allows too few replicas, to keep a stream through the loss of one server",
			"stream", o.want.Name, "replicas", o.want.Replicas, "error", o.fewer)
	}
	return s, true, nil
}

// lacksReplicas reports whether a stream is in a cluster, and has fewer than [Replicas] there. It goes by
// the stream's own server, and a leaf node that stands alone gives its name as that of a cluster.
func lacksReplicas(info *jetstream.StreamInfo) bool {
	c, replicas := info.Cluster, info.Config.Replicas
	return replicas < Replicas && c != nil && c.Name != "" && (replicas > 1 || c.Name != c.Leader)
}

// askForLess fits the settings to a refusal, and reports whether that changed them. It goes by
// JetStream's answers, since the connection's own server may be a leaf that knows nothing of the hub.
func (o *Opener) askForLess(refusal error) bool {
	code := errorCode(refusal)
	noStorage := lacksStorage(refusal) || code == codeNoPeers && strings.Contains(refusal.Error(), "insufficient storage")
	switch {
	case code == codeNeedMaxBytes && o.want.MaxBytes <= 0:
		o.want.MaxBytes = max(o.reserve, minReserve)
	case noStorage && o.want.MaxBytes > minReserve:
		o.want.MaxBytes = max(o.want.MaxBytes/2, minReserve)
	case o.want.Replicas == 1:
		return false
	case code == codeNotClustered:
		o.want.Replicas, o.fewer = 1, nil
	case code == codeNoTier:
		o.want.Replicas, o.fewer = o.want.Replicas-1, refusal
	case code != codeNoPeers:
		return false
	case o.crowded.IsZero():
		o.crowded = time.Now()
		return false
	case time.Since(o.crowded) < replicaWait:
		return false
	default:
		o.want.Replicas, o.fewer, o.crowded = o.want.Replicas-1, refusal, time.Time{}
	}
	return true
}

func (o *Opener) findJetStream(ctx context.Context, js jetstream.JetStream) error {
	nc, asked := js.Conn(), time.Now()
	_, err := js.AccountInfo(ctx)
	alone := nc.ConnectedClusterName() == "" && o.cfg.Domain == ""
	switch {
	case errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return Permanent(fmt.Errorf("%w for this account: enable it in the account's settings", ErrNoJetStream))
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled):
		// A server that has just joined a cluster or a hub may not know yet that others have it.
		if o.absent++; alone || o.absent > 10 {
			return o.noJetStream()
		}
	case errors.Is(err, context.DeadlineExceeded) && nc.IsConnected() && !o.servedHere(nc):
		if o.silent.IsZero() {
			o.silent = asked
		}
		if silence := time.Since(o.silent); silence > electionSilence || alone && silence > loneSilence {
			return o.noJetStream()
		}
	default:
		o.absent, o.silent = 0, time.Time{}
	}
	return err
}

// servedHere reports whether the connection's own server has the JetStream that is wanted.
func (o *Opener) servedHere(nc *nats.Conn) bool {
	enabled, _ := nc.ConnectedServerJetStream()
	return enabled && (o.cfg.Domain == "" || o.cfg.Domain == nc.ConnectedDomain())
}

func (o *Opener) noJetStream() error {
	if o.cfg.Domain != "" {
		return Permanent(fmt.Errorf("%w in the domain %q: set JetStreamDomain (NATS_JS_DOMAIN) to the jetstream.domain of a server that this one reaches", ErrNoJetStream, o.cfg.Domain))
	}
	return Permanent(fmt.Errorf("%w: if it is a leaf node, set JetStreamDomain (NATS_JS_DOMAIN) to the hub's domain; if not, start it with -js", ErrNoJetStream))
}
