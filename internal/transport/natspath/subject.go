// Package natspath holds what the users of a NATS connection share.
package natspath

import (
	"github.com/troupe/troupe/internal/encoding/fault"
)

// ErrTooLarge means that a message was refused before any of it was sent.
var ErrTooLarge = fault.TooLarge.New("message too large")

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
