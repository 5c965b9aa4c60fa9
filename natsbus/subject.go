package natsbus

import (
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/natspath"
)

// A Node identifies one Bus. It is comparable.
type Node struct {
	Name string // from its Config
	ID   uint64 // random, so a process that restarts is another Node
}

// String returns the node's name, in quotes and with escapes if it has unprintable characters.
func (n Node) String() string { return printable.Text(n.Name) }

// Token turns a name into one token of a subject: bytes other than ASCII letters, digits, '-' and '_'
// are percent-encoded. It refuses a name that is empty or longer than 256 bytes.
func Token(name string) (string, error) {
	if name == "" {
		return "", errors.New("the name is empty")
	}
	if len(name) > frame.MaxName {
		return "", fmt.Errorf("the name %.20q... has %d bytes, and the limit is %d", name, len(name), frame.MaxName)
	}
	return string(natspath.AppendEscaped(nil, name, '%')), nil
}

// Subject returns the subject that matches a mailbox on every node, for tools such as "nats sub".
func (b *Bus) Subject(mailbox string) string {
	return b.path.Subject(mailbox)
}
