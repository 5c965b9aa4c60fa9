package natspath

import (
	"fmt"
	"strings"

	"github.com/troupe/troupe/internal/transport/link"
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

// AppendEscaped appends s as one token of a subject. Each byte other than an ASCII letter, a digit, '-'
// or '_' becomes escape and two hexadecimal digits.
func AppendEscaped(b []byte, s string, escape byte) []byte {
	const hex = "0123456789ABCDEF"
	for i := range len(s) {
		switch c := s[i]; {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '-', c == '_':
			b = append(b, c)
		default:
			b = append(b, escape, hex[c>>4], hex[c&15])
		}
	}
	return b
}

// Subject returns the subject that matches a mailbox on every node, for tools such as "nats sub".
func (p *Path) Subject(mailbox string) string { return p.cfg.Namespace + ".node.*." + mailbox }

// prefix returns what precedes the mailbox in the subjects of a node.
func (p *Path) prefix(n link.Peer) string {
	name := AppendEscaped(nil, n.Name, '%')
	return fmt.Sprintf("%s.node.%s~%016x.", p.cfg.Namespace, name[:min(len(name), maxShownName)], n.ID)
}

func firstToken(subject string) string {
	token, _, _ := strings.Cut(subject, ".")
	return token
}

// CheckMailbox refuses a mailbox or topic that NATS would drop, misread or take as a wildcard.
func CheckMailbox(name string) error {
	last := byte('.')
	for i := range len(name) {
		c := name[i]
		if c <= '>' && (c <= ' ' || c == '*' || c == '>' || c == '.' && last == '.') {
			return badMailbox(name)
		}
		last = c
	}
	if last == '.' {
		return badMailbox(name)
	}
	if strings.HasPrefix(name, linkMailbox) && firstToken(name) == linkMailbox {
		return fmt.Errorf("%q is reserved for the bus itself", linkMailbox)
	}
	return nil
}

func badMailbox(name string) error {
	return fmt.Errorf("%.80q is not a list of tokens between dots: encode names with natsbus.Token", name)
}

func checkSubjects(length int, name string) error {
	if length > maxSubjects {
		return fmt.Errorf("%.40q... makes subjects of %d bytes, and the limit is %d: use shorter names", name, length, maxSubjects)
	}
	return nil
}
