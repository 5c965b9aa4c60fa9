package natsbus

import (
	"errors"
	"fmt"
	"strings"

	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/natspath"
)

const (
	// linkMailbox takes the frames that carry no message.
	linkMailbox = "@link"

	// maxSubjects bounds a subject and its reply subject together. A server closes, for good, a
	// connection that exceeds its control line of 4,096 bytes, and routes add an account's name to it.
	maxSubjects = 3800

	// maxShownName is how much of a node's encoded name its subjects show. The ID makes them unique.
	maxShownName = 48
)

// A Node identifies one Bus. It is comparable.
type Node struct {
	Name string // from its Config
	ID   uint64 // random, so a process that restarts is another Node
}

// String returns the node's name.
func (n Node) String() string { return n.Name }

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
func (b *Bus) Subject(mailbox string) string { return b.namespace + ".node.*." + mailbox }

// prefix returns what precedes the mailbox in the subjects of a node.
func (b *Bus) prefix(n Node) string {
	name := natspath.AppendEscaped(nil, n.Name, '%')
	return fmt.Sprintf("%s.node.%s~%016x.", b.namespace, name[:min(len(name), maxShownName)], n.ID)
}

func rootOf(mailbox string) string {
	root, _, _ := strings.Cut(mailbox, ".")
	return root
}

// checkPath refuses a mailbox or topic that NATS would drop, misread or take as a wildcard.
func checkPath(path string) error {
	last := byte('.')
	for i := range len(path) {
		c := path[i]
		if c <= '>' && (c <= ' ' || c == '*' || c == '>' || c == '.' && last == '.') {
			return badPath(path)
		}
		last = c
	}
	if last == '.' {
		return badPath(path)
	}
	if path[0] == '@' && rootOf(path) == linkMailbox {
		return fmt.Errorf("%q is reserved for the bus itself", linkMailbox)
	}
	return nil
}

func badPath(path string) error {
	return fmt.Errorf("%.80q is not a list of tokens between dots: encode names with natsbus.Token", path)
}

func checkSubjects(length int, path string) error {
	if length > maxSubjects {
		return fmt.Errorf("%.40q... makes subjects of %d bytes, and the limit is %d: use shorter names", path, length, maxSubjects)
	}
	return nil
}
