package natsbus

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/rt/bubble"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/tcppath"
)

// Config tunes a Bus. The zero value is ready to use.
type Config struct {
	// Namespace is the first token of every subject, encoded by [Token]. Nodes of different
	// namespaces never meet. The default is "troupe".
	Namespace string

	// Node is this process's name in errors and tools. It need not be unique. The default is the host
	// name and the process id, with a number added for each further Bus of the process.
	Node string

	// ViaNATS routes messages through NATS even between ranks of one process. It turns Direct off.
	ViaNATS bool

	// Direct lets a busy link move to a TCP connection between its two nodes, if both have it set. The
	// node then listens on a port. A link that cannot connect, or whose connection fails, goes on
	// through NATS and loses nothing. Under testing/synctest it has no effect.
	Direct bool

	// DirectListen is the host:port at which a node with Direct listens. The default is a free port: on
	// loopback if the node reaches a lone NATS server there, and else on every interface.
	DirectListen string

	// DeadAfter is the silence after which a node counts as lost. The default is 10 s.
	DeadAfter time.Duration

	// MaxMessage is the size in bytes of the largest encoded message. The default is 1 GiB.
	MaxMessage int64

	// MailboxBytes is what a rank's mailbox holds, for each communicator, before senders wait.
	// Even then, one that has less than an equal share there does not. The default is 64 MiB.
	MailboxBytes int64

	// JetStreamDomain names the JetStream that holds what the namespace stores. The default is that of
	// the connection's own server. Where nodes connect through leaf nodes, give all the hub's.
	JetStreamDomain string

	// Logger is told of trouble that no call can return. The default is [slog.Default].
	Logger *slog.Logger
}

const (
	minDeadAfter = 10 * time.Millisecond
	maxDeadAfter = 10 * 365 * 24 * time.Hour // multiples of it must fit a Duration
)

// complete checks c and fills in its defaults.
func (c *Config) complete() error {
	c.Namespace = cmp.Or(c.Namespace, "troupe")
	c.DeadAfter = cmp.Or(c.DeadAfter, 10*time.Second)
	c.MaxMessage = cmp.Or(c.MaxMessage, 1<<30)
	c.MailboxBytes = cmp.Or(c.MailboxBytes, 64<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Direct = c.Direct && !c.ViaNATS && !bubble.Inside() // a socket would stop the fake clock
	if c.Node == "" {
		c.Node = defaultName()
	}

	if _, err := Token(c.Namespace); err != nil {
		return fmt.Errorf("Config.Namespace: %w", err)
	}
	if _, err := Token(c.Node); err != nil {
		return fmt.Errorf("Config.Node: %w", err)
	}
	if err := stream.CheckDomain(c.JetStreamDomain); err != nil {
		return fmt.Errorf("Config.JetStreamDomain: %w", err)
	}
	if err := tcppath.CheckAddress(c.DirectListen); err != nil {
		return fmt.Errorf("Config.DirectListen: %w", err)
	}
	switch {
	case c.DeadAfter < minDeadAfter || c.DeadAfter > maxDeadAfter:
		return fmt.Errorf("Config.DeadAfter is %v: give between %v and ten years, such as 10*time.Second", c.DeadAfter, minDeadAfter)
	case c.MaxMessage < 0:
		return fmt.Errorf("Config.MaxMessage is %d: give a number of bytes, or 0 for the default", c.MaxMessage)
	case c.MailboxBytes < 0:
		return fmt.Errorf("Config.MailboxBytes is %d: give a number of bytes, or 0 for the default", c.MailboxBytes)
	}
	return nil
}

var unnamed atomic.Int64 // buses of this process that took the default name

func defaultName() string {
	host, err := os.Hostname()
	if err != nil {
		host = "node"
	}
	name := fmt.Sprintf("%.50s-%d", host, os.Getpid())
	if n := unnamed.Add(1); n > 1 {
		return fmt.Sprintf("%s-%d", name, n)
	}
	return name
}
