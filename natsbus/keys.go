package natsbus

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// Keys lists the arbiter's keys that start with prefix, in order. It leaves out those that are stored
// under a hash: the empty key, and some of more than 170 bytes. Its cost grows with the whole bucket.
func (b *Bus) Keys(ctx context.Context, prefix string) ([]string, error) {
	root := "$KV." + b.Bucket() + "."
	var subjects map[string]uint64
	_, err := b.consult(ctx, "list", prefix, func(ctx context.Context, s shelf) (record, error) {
		stream, err := s.js.Stream(ctx, "KV_"+b.Bucket()) // Info writes to its handle, so the shared one will not do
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
		if err == nil && b.keySubject(key) == subject && strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys, nil
}
