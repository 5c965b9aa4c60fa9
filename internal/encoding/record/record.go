// Package record is the stored form of a durable actor: one msgpack map for each key.
//
// The format is a promise to every later release, and docs/durable.md describes it. It may import the
// other packages of internal/encoding.
package record

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"reflect"
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/printable"
)

// Format numbers the layout of a [Record]. A release refuses a record of a higher number and leaves it
// as it is, so any field that an earlier release must not drop needs a new one.
const Format = 1

// A Time is microseconds since 1970 in UTC.
type Time int64

// Never is later than any other Time.
const Never Time = math.MaxInt64

// TimeOf rounds t up, and into the times that a record can hold.
func TimeOf(t time.Time) Time {
	const lastSecond = math.MaxInt64/1_000_000 - 2
	return Time(max(min(max(t.Unix(), 0), lastSecond)*1e6+int64(t.Nanosecond()+999)/1e3, 1))
}

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// Time returns t as the standard library has it.
func (t Time) Time() time.Time { return time.UnixMicro(int64(t)).UTC() }

// A Record is all that is stored for one key. One write makes all of it true.
type Record struct {
	Format int    `msgpack:"format"`
	Write  uint64 `msgpack:"write"` // random, so that a writer that got no answer knows its own
	State  []byte `msgpack:"state"` // one msgpack value, or nil

	// Clock rises with each write. It is 0 until the record has held more than calls.
	Clock    Time     `msgpack:"clock"`
	Outboxes []Outbox `msgpack:"outboxes"`
	Marks    []Mark   `msgpack:"marks"`

	// Floor takes the place of the marks that were forgotten. A post from a sender without a mark is
	// believed only if the sender's record held it at a later Clock.
	Floor Time `msgpack:"floor"`

	Reminders []Reminder `msgpack:"reminders"` // the earliest first
	Hint      Hint       `msgpack:"hint"`      // zero if it relies on none

	Calls     []Call `msgpack:"calls"`     // the oldest first
	Forgotten Time   `msgpack:"forgotten"` // when the latest call that was dropped had run
}

// An Address names a durable actor in the namespace.
type Address struct {
	Set string `msgpack:"set"`
	Key string `msgpack:"key"`
}

func (a Address) String() string { return fmt.Sprintf("%s[%q]", printable.Text(a.Set), a.Key) }

// An Outbox holds, in order, the posts to one actor that it is not known to have handled.
type Outbox struct {
	To    Address `msgpack:"to"`
	Posts []Post  `msgpack:"posts"`
}

// A Post is a stored message.
type Post struct {
	Number  Time   `msgpack:"number"` // a tick of the sender's Clock
	Method  string `msgpack:"method"`
	Message []byte `msgpack:"message"` // one msgpack value
}

// A Mark says up to which number a sender's posts have been handled.
type Mark struct {
	From   Address `msgpack:"from"`
	Number Time    `msgpack:"number"`
}

// A Reminder is a post to the actor itself, for a later time.
type Reminder struct {
	Name string `msgpack:"name"`
	At   Time   `msgpack:"at"`
	Post
}

// A Hint is stored beside a record that needs attention, so that a host finds it without reading all.
type Hint struct {
	Due Time   `msgpack:"due"`
	ID  uint64 `msgpack:"id"` // random
}

// A Call is what an actor remembers of a call that had an id.
type Call struct {
	ID   string `msgpack:"id"`
	At   Time   `msgpack:"at"`
	Sum  uint64 `msgpack:"sum"`  // of the method and the message
	Done bool   `msgpack:"done"` // the fields below are its result

	Reply []byte `msgpack:"reply"` // one msgpack value, or nil
	Error *Error `msgpack:"error"`
}

// An Error is one that a method returned.
type Error struct {
	Text string       `msgpack:"text"`
	Is   []uint64     `msgpack:"is"` // see fault.Parts
	As   []ErrorValue `msgpack:"as"`
}

// An ErrorValue is an error of a registered type.
type ErrorValue struct {
	Name  string `msgpack:"name"`
	Value []byte `msgpack:"value"` // one msgpack value
}

// Hash places a key among the shards, and its record and hints among the subjects. It never changes.
func Hash(key string) uint32 { return crc32.ChecksumIEEE([]byte(key)) }

// Encode returns the stored form, which leaves out the fields that are zero.
func (r *Record) Encode() []byte {
	r.Format = Format
	data, _ := codec.AppendSparse(make([]byte, 0, r.Size()+r.CallsSize()), reflect.ValueOf(r).Elem()) // its types cannot fail
	return data
}

// Decode reads what [Record.Encode] made, in this release or an earlier one.
func Decode(data []byte) (Record, error) {
	var r Record
	err := codec.UnmarshalStored(data, reflect.ValueOf(&r))
	if err != nil { // a later format may have given a field another type
		var head struct {
			Format int `msgpack:"format"`
		}
		_ = codec.UnmarshalStored(data, reflect.ValueOf(&head)) // the first error says more
		r.Format = head.Format
	}
	switch {
	case r.Format > Format:
		return Record{}, fmt.Errorf("the record has format %d, and this release reads up to %d: run a later one", r.Format, Format)
	case err == nil && r.Format < 1:
		err = errors.New("it has no format number")
	}
	if err != nil {
		return Record{}, fmt.Errorf("the stored bytes are not a record: %w", err)
	}
	return r, nil
}

// Stateful reports whether the record holds anything that its actor would miss.
func (r *Record) Stateful() bool { return r.State != nil || len(r.Reminders) > 0 }

// The sizes are upper bounds on the encoded bytes.

// Size bounds the bytes of all but the calls.
func (r *Record) Size() int {
	n := 192 + len(r.State)
	for i := range r.Outboxes {
		o := &r.Outboxes[i]
		n += o.To.Size()
		for j := range o.Posts {
			n += o.Posts[j].Size()
		}
	}
	for i := range r.Marks {
		n += r.Marks[i].From.Size()
	}
	for i := range r.Reminders {
		n += r.Reminders[i].Size()
	}
	return n
}

// CallsSize bounds the bytes of the calls.
func (r *Record) CallsSize() (n int) {
	for i := range r.Calls {
		n += r.Calls[i].Size()
	}
	return n
}

// Size bounds the bytes of a mark, or of an empty outbox, for this address.
func (a *Address) Size() int { return 40 + len(a.Set) + len(a.Key) }

// Size bounds the bytes of the post.
func (p *Post) Size() int { return 42 + len(p.Method) + len(p.Message) }

// Size bounds the bytes of the reminder.
func (r *Reminder) Size() int { return 22 + len(r.Name) + r.Post.Size() }

// Size bounds the bytes of the call.
func (c *Call) Size() int {
	n := 56 + len(c.ID) + len(c.Reply)
	if e := c.Error; e != nil {
		n += 40 + len(e.Text) + 9*len(e.Is)
		for _, v := range e.As {
			n += 24 + len(v.Name) + len(v.Value)
		}
	}
	return n
}
