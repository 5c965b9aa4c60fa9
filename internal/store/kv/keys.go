package kv

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/transport/natspath"
)

// maxKey is the length of the longest encoded key. A longer one is hashed.
const maxKey = 512

func (s *Store) keySubject(key string) string {
	token := string(natspath.AppendEscaped(nil, key, '='))
	if token == "" || len(token) > maxKey {
		token = "/" + digest(key)
	}
	return "$KV." + s.name + "." + token
}

func digest(s string) string {
	sum := sha256.Sum256([]byte(s))
	return fmt.Sprintf("%x", sum[:16])
}

// Keys lists the keys that start with prefix, in order. It leaves out those that are stored
// under a hash: the empty key, and some of more than 170 bytes. Its cost grows with the whole bucket.
func (s *Store) Keys(ctx context.Context, prefix string) ([]string, error) {
	root := "$KV." + s.name + "."
	var subjects map[string]uint64
	_, err := s.withRetry(ctx, "list", prefix, func(ctx context.Context, k keyRef) (record, error) {
		if err := k.confirmLeader(ctx); err != nil {
			return record{}, err
		}
		stream, err := k.js.Stream(ctx, "KV_"+s.name) // Info writes to its handle, so the shared one will not do
		if err != nil {
			return record{}, err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(root+">"))
		if err == nil {
			subjects = info.State.Subjects
		}
		return record{}, err
	})
	if err != nil {
		return nil, err
	}
	var keys []string
	for subject := range subjects {
		token := strings.TrimPrefix(subject, root)
		key, err := url.PathUnescape(strings.ReplaceAll(token, "=", "%"))
		if err == nil && s.keySubject(key) == subject && strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys, nil
}
