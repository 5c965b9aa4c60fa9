package snapshot

import (
	"cmp"
	"slices"
)

// mostBusyKeys is how many keys a [Keys] names.
const mostBusyKeys = 5

// Keys counts the keyed actors of a set that are in memory.
type Keys struct {
	Active  int       `json:"active"`
	Unsaved int       `json:"unsaved_writes"` // keys whose changes are not stored yet
	Posts   int       `json:"undelivered_posts"`
	Overdue int       `json:"overdue_reminders"` // with the keys that wait to be woken
	Busiest []BusyKey `json:"busiest,omitempty"`
}

// A BusyKey is a key with many messages.
type BusyKey struct {
	Key     string `json:"key"`
	Mailbox int    `json:"mailbox"`
	Handled uint64 `json:"handled"` // since it came into memory
}

// Add adds the counts of other keys.
func (k *Keys) Add(other Keys) {
	k.Active, k.Unsaved, k.Posts, k.Overdue = k.Active+other.Active, k.Unsaved+other.Unsaved, k.Posts+other.Posts, k.Overdue+other.Overdue
	k.Busiest = append(k.Busiest, other.Busiest...)
	slices.SortFunc(k.Busiest, func(a, b BusyKey) int {
		return cmp.Or(cmp.Compare(b.Mailbox, a.Mailbox), cmp.Compare(b.Handled, a.Handled), cmp.Compare(a.Key, b.Key))
	})
	k.Busiest = k.Busiest[:min(len(k.Busiest), mostBusyKeys)]
}
