package record_test

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/encoding/record"
)

func full(text string, n int64) record.Record {
	at, data, address := record.Time(n), []byte(text), record.Address{Set: text, Key: text}
	post := record.Post{Number: at, Method: text, Message: data}
	failure := &record.Error{Text: text, Is: []uint64{uint64(n)}, As: []record.ErrorValue{{Name: text, Value: data}}}
	return record.Record{
		Format: 1, Write: uint64(n), State: data, Clock: at, Floor: at, Forgotten: at,
		Outboxes:  []record.Outbox{{To: address, Posts: []record.Post{post}}},
		Marks:     []record.Mark{{From: address, Number: at}},
		Reminders: []record.Reminder{{Name: text, At: at, Post: post}},
		Hint:      record.Hint{Due: at, ID: uint64(n)},
		Calls:     []record.Call{{ID: text, At: at, Sum: uint64(n), Done: true, Reply: data, Error: failure}},
	}
}

// These bytes are a promise to every later release.
func TestFormat1(t *testing.T) {
	const (
		address = "\x82\xa3key\xa1x\xa3set\xa1x"
		message = "\xa7message\xc4\x01x\xa6method\xa1x"
		failure = "\x83\xa2as\x91\x82\xa4name\xa1x\xa5value\xc4\x01x\xa2is\x91\x07\xa4text\xa1x"
	)
	for stored, want := range map[string]record.Record{
		"\x81\xa6format\x01": {Format: 1},

		"\x8b\xa5calls\x91\x86\xa2at\x07\xa4done\xc3\xa5error" + failure + "\xa2id\xa1x\xa5reply\xc4\x01x\xa3sum\x07" +
			"\xa5clock\x07\xa5floor\x07\xa9forgotten\x07\xa6format\x01\xa4hint\x82\xa3due\x07\xa2id\x07" +
			"\xa5marks\x91\x82\xa4from" + address + "\xa6number\x07" +
			"\xa8outboxes\x91\x82\xa5posts\x91\x83" + message + "\xa6number\x07\xa2to" + address +
			"\xa9reminders\x91\x85\xa2at\x07" + message + "\xa4name\xa1x\xa6number\x07" +
			"\xa5state\xc4\x01x\xa5write\x07": full("x", 7),
	} {
		if got, err := record.Decode([]byte(stored)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("read %+v, %v; want %+v", got, err, want)
		}
		if got := string(want.Encode()); got != stored {
			t.Errorf("wrote %q, want %q", got, stored)
		}
	}
	if got := record.Hash("123456789"); got != 0xcbf43926 {
		t.Errorf("the hash is %x", got)
	}
}

func TestSizesAreBounds(t *testing.T) {
	for _, length := range []int{1, 32, 256, 70_000} {
		r := full(strings.Repeat("x", length), math.MaxInt64)
		if got, bound := len(r.Encode()), r.Size()+r.CallsSize(); got > bound {
			t.Errorf("with texts of %d bytes a record has %d, and its bound is %d", length, got, bound)
		}
	}
}

func TestAFieldMoreIsIgnored(t *testing.T) {
	if r, err := record.Decode([]byte("\x83\xa6format\x01\xa3new\x91\x01\xa5clock\x02")); err != nil || r.Clock != 2 {
		t.Errorf("got %+v, %v", r, err)
	}
}
