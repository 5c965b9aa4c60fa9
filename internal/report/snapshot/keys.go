package snapshot

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/report/waitfor"
)

// mostBusyKeys is how many keys a [Keys] names.
const mostBusyKeys = 5

// Keys counts the keyed actors of a set that are in memory.
type Keys struct {
	Active   int       `json:"active"`
	Unsaved  int       `json:"unsaved_writes"` // keys whose changes are not stored yet
	Posts    int       `json:"undelivered_posts"`
	Overdue  int       `json:"overdue_reminders"` // with the keys that wait to be woken
	Busiest  []BusyKey `json:"busiest,omitempty"`
	Examples Examples  `json:"-"`

	Failing int         `json:"failing"`           // keys whose create failed lately, also those no longer in memory
	Failure *KeyFailure `json:"failure,omitempty"` // the first of them by name
}

// A KeyFailure is a key that cannot be created.
type KeyFailure struct {
	Key   string `json:"key"`
	Node  string `json:"node"`
	Cause string `json:"cause"`
}

// Examples has, for each count of what is yet to be done, a key that adds to it, if one is in memory.
type Examples struct{ Unsaved, Posts, Overdue string }

// A BusyKey is a key with many messages.
type BusyKey struct {
	Key     string  `json:"key"`
	Shard   int     `json:"shard"`
	Mailbox int     `json:"mailbox"`
	Handled uint64  `json:"handled"`        // since it came into memory
	Call    string  `json:"call,omitempty"` // its running method
	Waited  float64 `json:"waited_seconds,omitempty"`
}

// Add adds the counts of other keys.
func (k *Keys) Add(other Keys) {
	k.Active, k.Unsaved, k.Posts, k.Overdue = k.Active+other.Active, k.Unsaved+other.Unsaved, k.Posts+other.Posts, k.Overdue+other.Overdue
	k.Busiest = append(k.Busiest, other.Busiest...)
	slices.SortFunc(k.Busiest, func(a, b BusyKey) int {
		return cmp.Or(cmp.Compare(b.Mailbox, a.Mailbox), cmp.Compare(b.Handled, a.Handled), cmp.Compare(a.Key, b.Key))
	})
	k.Busiest = k.Busiest[:min(len(k.Busiest), mostBusyKeys)]

	if k.Failing += other.Failing; k.Failure == nil || other.Failure != nil && other.Failure.Key < k.Failure.Key {
		k.Failure = other.Failure
	}

	first := func(a, b string) string { return min(cmp.Or(a, b), cmp.Or(b, a)) } // so each look names the same
	e, o := k.Examples, other.Examples
	k.Examples = Examples{first(e.Unsaved, o.Unsaved), first(e.Posts, o.Posts), first(e.Overdue, o.Overdue)}
}

// explainKeys says what a set has yet to do, and which keys fail or keep messages waiting.
func (p *Pool) explainKeys() {
	k := p.Keys
	tell := func(kind waitfor.Kind, ranks []int, format string, args ...any) {
		p.Why = append(p.Why, waitfor.Finding{Kind: kind, Ranks: ranks, Text: fmt.Sprintf(format, args...)})
	}
	if f := k.Failure; f != nil {
		tell(waitfor.Failed, []int{}, "failed: %s cannot be created; see key %s on %s: %s", fault.Count(k.Failing, "key"), quoteKey(f.Key), f.Node, f.Cause)
	}
	for _, b := range k.Busiest {
		if b.Mailbox > 0 {
			tell(waitfor.Busy, []int{b.Shard}, "busy: key %s of shard %d%s has %s waiting",
				quoteKey(b.Key), b.Shard, behind(b), fault.Count(b.Mailbox, "message"))
		}
	}
	for _, left := range []struct {
		kind                waitfor.Kind
		count               int
		noun, what, example string
	}{
		{waitfor.Pending, k.Unsaved, "key", "with unsaved writes, for which replies wait", k.Examples.Unsaved},
		{waitfor.Pending, k.Posts, "post", "not yet delivered", k.Examples.Posts},
		{waitfor.Overdue, k.Overdue, "reminder", "due and not yet handled", k.Examples.Overdue},
	} {
		if left.example != "" {
			left.what += "; see key " + quoteKey(left.example)
		}
		if left.count > 0 {
			tell(left.kind, []int{}, "%s: %s %s", left.kind, fault.Count(left.count, left.noun), left.what)
		}
	}

	text := fault.Count(k.Active, "active key")
	if len(k.Busiest) > 0 {
		b := k.Busiest[0]
		text += fmt.Sprintf("; the busiest is %s, which has handled %s", quoteKey(b.Key), fault.Count(int(b.Handled), "message"))
	}
	tell(waitfor.Running, []int{}, "%s", text)
}

// behind words what the messages of a key wait behind, as a clause about the key.
func behind(b BusyKey) string {
	if b.Call == "" {
		return ""
	}
	return " " + inMethod(b.Call, b.Waited) + ", and"
}

func quoteKey(key string) string {
	const most = 80
	if runes := []rune(key); len(runes) > most {
		return strconv.Quote(string(runes[:most])) + "..."
	}
	return strconv.Quote(key)
}
