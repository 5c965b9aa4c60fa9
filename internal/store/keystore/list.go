package keystore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/store/stream"
)

// Groups is into how many parts the hashes are cut, for listing. The first bits of a hash give its group.
const Groups = 16

// GroupOf returns the group of a hash.
func GroupOf(hash uint32) int { return int(hash >> 28) }

// HourOf returns the hour since 1970 under which a hint is filed.
func HourOf(due record.Time) int64 { return int64(due) / time.Hour.Microseconds() }

// readers is how many records a listing reads at once.
const readers = 32

var errOutdated = errors.New("a server that is no longer the stream's leader answered")

// A page is some of the subjects that match a filter. The server keeps an index of them, so its cost does
// not grow with the rest of the stream.
type page struct {
	Error *jetstream.APIError
	Total int
	State struct {
		LastSeq  uint64 `json:"last_seq"`
		Subjects map[string]uint64
	}
}

func (s *Store) page(ctx context.Context, filter string, offset int, since uint64) (p page, err error) {
	body, _ := json.Marshal(map[string]any{"subjects_filter": filter, "offset": offset}) // cannot fail
	err = s.withJetStream(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		m, err := js.Conn().RequestWithContext(ctx, s.api("INFO"), body)
		if err != nil {
			return err
		}
		p = page{}
		switch err := json.Unmarshal(m.Data, &p); {
		case err != nil:
			return err
		case p.Error != nil:
			return p.Error
		case p.State.LastSeq < since:
			return errOutdated
		}
		return nil
	})
	return p, err
}

// subjects yields, page by page, what follows the hash in a group's subjects, if that matches rest. A group
// that does not fit a page is cut again first, since a removal between two pages would hide a subject.
func (s *Store) subjects(ctx context.Context, kind string, group int, rest string, since uint64, yield func([]string) bool) error {
	start := fmt.Sprintf("%s%s.%x.", s.prefix, kind, group)
	tails := func(p page) (all []string) {
		for subject := range p.State.Subjects {
			all = append(all, subject[min(len(start)+2, len(subject)):])
		}
		return all
	}
	p, err := s.page(ctx, start+"*."+rest, 0, since)
	if err != nil || p.Total <= len(p.State.Subjects) {
		yield(tails(p))
		return err
	}
	for _, digit := range hexDigits {
		for offset, more := 0, true; more; {
			if p, err = s.page(ctx, start+string(digit)+"."+rest, offset, since); err != nil || !yield(tails(p)) {
				return err
			}
			offset += len(p.State.Subjects)
			more = offset < p.Total && len(p.State.Subjects) > 0
		}
	}
	return nil
}

// Hints calls found for each hint in the groups that was stored before the call. With hours, it lists only
// those of each [HourOf]. It writes first, so as to know an answer that is out of date.
func (s *Store) Hints(ctx context.Context, groups []int, hours []int64, found func(key string, h record.Hint)) error {
	var since uint64
	err := s.withJetStream(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		ack, err := js.Publish(ctx, s.prefix+"scan", nil, jetstream.WithRetryAttempts(0))
		if err == nil {
			since = ack.Sequence
		}
		return err
	})
	if err != nil && !stream.IsPermanent(err) { // a store that is full can still be read
		return err
	}
	var filters []string
	for _, hour := range hours {
		filters = append(filters, fmt.Sprint(hour, ".>"))
	}
	if hours == nil {
		filters = []string{">"}
	}
	read := func(tails []string) bool {
		for _, tail := range tails {
			if key, h, ok := readHint(tail); ok {
				found(key, h)
			}
		}
		return true
	}
	for _, filter := range filters {
		for _, group := range groups {
			if err := s.subjects(ctx, "hint", group, filter, since, read); err != nil {
				return err
			}
		}
	}
	return nil
}

func readHint(tail string) (key string, h record.Hint, ok bool) {
	tokens := strings.Split(tail, ".")
	if len(tokens) != 4 {
		return "", h, false
	}
	due, dueErr := strconv.ParseInt(tokens[1], 10, 64)
	id, idErr := strconv.ParseUint(tokens[2], 16, 64)
	key, keyErr := url.PathUnescape(tokens[3])
	return strings.Clone(key), record.Hint{Due: record.Time(due), ID: id}, errors.Join(dueErr, idErr, keyErr) == nil
}

// Get reads a key's record, and waits out elections. The revision is 0 if there is none.
func (s *Store) Get(ctx context.Context, key string) (r Result) {
	r.Err = s.cfg.insist(ctx, func(ctx context.Context) error {
		done := make(chan Result, 1)
		s.Load(s.Subject(key), func(r Result) { done <- r })
		select {
		case r = <-done:
			return r.Err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return r
}

// An Entry is a key that has a record.
type Entry struct {
	Key      string
	Size     int
	Stateful bool // or else cannot be read, and so may be
}

// Keys lists the keys that have records, in no order. One that has a record throughout is listed once.
func (s *Store) Keys(ctx context.Context) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		going := true
		for group := 0; group < Groups && going; group++ {
			err := s.subjects(ctx, "key", group, "*", 0, func(tails []string) bool {
				for some := range slices.Chunk(tails, readers) {
					if going = s.readAll(ctx, some, yield); !going {
						break
					}
				}
				return going
			})
			if err != nil && going {
				yield(Entry{}, err)
				return
			}
		}
	}
}

func (s *Store) readAll(ctx context.Context, tokens []string, yield func(Entry, error) bool) bool {
	type read struct {
		Result
		key string
	}
	reads := make(chan read, len(tokens))
	for _, token := range tokens {
		go func() {
			key, _ := url.PathUnescape(token) // a subject that is not troupe's gives the empty key, which has no record
			reads <- read{s.Get(ctx, key), key}
		}()
	}
	for range tokens {
		r := <-reads
		if r.Err != nil {
			yield(Entry{}, r.Err)
			return false
		}
		if stored, err := record.Decode(r.Data); r.Revision != 0 && !yield(Entry{r.key, len(r.Data), err != nil || stored.Stateful()}, nil) {
			return false
		}
	}
	return true
}

// A Set describes a set's stream.
type Set struct {
	Name     string `json:"name"`
	Stream   string `json:"stream"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	Replicas int    `json:"replicas"`
}

// Sets lists the namespace's sets that have a stream, by name.
func Sets(ctx context.Context, cfg Config) (sets []Set, err error) {
	start := root(cfg.Namespace)
	err = cfg.insist(ctx, func(ctx context.Context) error {
		js, err := stream.NewClient(cfg.Config).JetStream()
		if err != nil {
			return err
		}
		sets = nil
		list := js.ListStreams(ctx, jetstream.WithStreamListSubject(start+">"))
		for info := range list.Info() {
			for _, subject := range info.Config.Subjects {
				name, err := url.PathUnescape(strings.TrimSuffix(strings.TrimPrefix(subject, start), ".>"))
				if err == nil && streamName(cfg.Namespace, name) == info.Config.Name {
					sets = append(sets, Set{name, info.Config.Name, info.State.Msgs, info.State.Bytes, info.Config.Replicas})
				}
			}
		}
		return list.Err()
	})
	slices.SortFunc(sets, func(a, b Set) int { return strings.Compare(a.Name, b.Name) })
	return sets, err
}
