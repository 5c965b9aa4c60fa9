package fault

import "fmt"

// A Number identifies one of troupe's own errors in every process, however its release words it.
// Every exported sentinel has one, and so has any other that a node looks for in a peer's error.
type Number uint16

// The numbers are part of the protocol between nodes: never change one, nor use one again.
const (
	// Links and the arbiter.
	NodeLost    Number = 1
	Evicted     Number = 2
	TooLarge    Number = 3
	NoJetStream Number = 4
	Conflict    Number = 5
	BusClosed   Number = 6

	// Jobs.
	Finished     Number = 100
	Revoked      Number = 101
	Freed        Number = 102
	Stalled      Number = 103
	WrongType    Number = 104
	Mismatch     Number = 105
	Inherited    Number = 106
	OutOfRange   Number = 107
	WindowClosed Number = 108

	// Actors.
	OutcomeUnknown Number = 200
	AskCycle       Number = 201
	Stopped        Number = 202
	Full           Number = 203
	NoPool         Number = 204
	NotMethod      Number = 205
	Moved          Number = 206
	NoHosts        Number = 207
	BadBody        Number = 208
	LeaseExpired   Number = 209
	Unsaved        Number = 220
)

// ErrTooLarge means that a message was refused before any of it was sent.
var ErrTooLarge = TooLarge.New("message too large")

// Exceeds returns [ErrTooLarge] for a value whose encoding was given up at the limit.
func Exceeds(limit int64) error {
	return fmt.Errorf("%w: over the limit of %d bytes: send it in pieces, or raise Config.MaxMessage", ErrTooLarge, limit)
}

// New returns the sentinel error that has the number.
func (n Number) New(text string) error { return &sentinel{number: n, text: text} }

// Wrap is New for a special case of another error, whose text comes first.
func (n Number) Wrap(general error, detail string) error {
	return &sentinel{number: n, text: general.Error() + ": " + detail, general: general}
}

type sentinel struct {
	number  Number
	text    string
	general error
}

func (e *sentinel) Error() string { return e.text }
func (e *sentinel) Unwrap() error { return e.general }

// NumberOf returns the number of err itself, not of what it wraps, or 0 if it has none.
func NumberOf(err error) Number {
	if e, ok := err.(*sentinel); ok { //nolint:errorlint // Only the root of the tree is meant.
		return e.number
	}
	return 0
}
