// Package stream finds and makes troupe's JetStream streams, and says what JetStream's errors mean.
//
// It owns the choice of a domain, of replicas and of a size limit, so that whatever troupe stores
// works on the same servers and accounts. It may import the transport and the layers below that.
package stream

import (
	"fmt"
	"strings"
	"sync/atomic"
	"unicode"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Replicas is how many copies a stream has, where the cluster and the account allow that many.
const Replicas = 3

// Config is what a Client needs from its node. Only Domain may be left out.
type Config struct {
	Conn   func() *nats.Conn // the node's present connection
	Domain string            // see [CheckDomain]

	// Warn is told of trouble that no call returns.
	Warn func(message string, args ...any)
}

// A Client is one node's way to JetStream. It is safe for concurrent use.
type Client struct {
	cfg  Config
	seen atomic.Bool
}

// NewClient returns a Client. It does no I/O, so a node that never uses it needs no JetStream.
func NewClient(cfg Config) *Client { return &Client{cfg: cfg} }

// Seen reports whether JetStream has ever answered. From then on its absence counts as an outage.
func (c *Client) Seen() bool { return c.seen.Load() }

// JetStream returns the API of the client's domain, on the present connection.
func (c *Client) JetStream() (jetstream.JetStream, error) {
	if c.cfg.Domain == "" {
		return jetstream.New(c.cfg.Conn())
	}
	return jetstream.NewWithDomain(c.cfg.Conn(), c.cfg.Domain)
}

// APIPrefix returns what precedes the subjects of JetStream's API, with its last dot.
func (c *Client) APIPrefix() string {
	if c.cfg.Domain == "" {
		return jetstream.DefaultAPIPrefix
	}
	return "$JS." + c.cfg.Domain + ".API."
}

// PublishSubject returns where to publish a message that is to be stored under subject. Leaf links
// do not carry "$KV.>", so a domain takes those subjects through its API.
func (c *Client) PublishSubject(subject string) string {
	if c.cfg.Domain != "" && strings.HasPrefix(subject, "$KV.") {
		return c.APIPrefix() + subject
	}
	return subject
}

// CheckDomain refuses a name that cannot be a JetStream domain's. The empty one means that of the
// server to which the node is connected.
func CheckDomain(name string) error {
	unfit := func(r rune) bool {
		return r == '.' || r == '*' || r == '>' || unicode.IsSpace(r) || unicode.IsControl(r)
	}
	if len(name) > 256 || strings.ContainsFunc(name, unfit) {
		return fmt.Errorf("%.40q is not a JetStream domain: give the one word of the server's jetstream.domain", name)
	}
	return nil
}

// IsTroupes reports whether a stream is troupe's. The name of each starts with "troupe-" or "troupe_",
// after "KV_" if it is a bucket.
func IsTroupes(name string) bool {
	name = strings.TrimPrefix(name, "KV_")
	return strings.HasPrefix(name, "troupe-") || strings.HasPrefix(name, "troupe_")
}

// TemporaryPrefix starts the name of a lone server of troupe's whose store ends with it.
const TemporaryPrefix = "troupe-temporary-"

// An OwnServer is a server that troupe runs inside the process.
type OwnServer interface {
	nats.InProcessConnProvider

	// TemporaryStore reports whether the server's JetStream data ends with the server.
	TemporaryStore() bool

	// CarryingOver reports whether the server's cluster has yet to take over streams from older stores.
	CarryingOver() bool
}

// A FormingCluster is an [OwnServer] that can tell why its cluster has had no JetStream so far.
type FormingCluster interface {
	// WaitingFor names the members that are missing, or is empty.
	WaitingFor() string
}

// WithMissingMembers adds to err, unless it says so already, whom the node's own server is waiting for.
func WithMissingMembers(nc *nats.Conn, err error) error {
	if cluster, ok := nc.Opts.InProcessServer.(FormingCluster); ok {
		if missing := cluster.WaitingFor(); missing != "" && !strings.Contains(err.Error(), missing) {
			return fmt.Errorf("%w: %s", err, missing)
		}
	}
	return err
}

// Temporary reports whether nc leads to the node's own server, and that has no folder that is meant
// to last. It cannot tell for a server in another process.
func Temporary(nc *nats.Conn) bool {
	own, ok := nc.Opts.InProcessServer.(OwnServer)
	return ok && own.TemporaryStore()
}
