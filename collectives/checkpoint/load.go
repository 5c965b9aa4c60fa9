package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/encoding/fault"
)

// load fills the calls' parts from the newest checkpoint that is whole.
func (n *node) load(ctx context.Context, calls []*call) (found bool, err error) {
	entries, err := n.survey(ctx)
	if err == nil && n.numbered > 0 { // a job that only reads may follow another
		err = n.checkAlone(entries)
	}
	if err != nil {
		return false, err
	}
	n.adopt(entries)
	var newest error
	for _, e := range entries {
		if !e.Committed {
			n.logOnce(info, "passing over a checkpoint that was never finished", "checkpoint", e.Name.String())
			continue
		}
		err := n.loadFrom(ctx, e.Name, calls)
		if err == nil {
			n.logOnce(info, "loaded a checkpoint", "checkpoint", e.Name.String())
			return true, nil
		}
		if _, damaged := errors.AsType[damage](err); !damaged {
			return false, fmt.Errorf("%s: %w", e.Name, err)
		}
		n.logOnce(warn, "passing over a damaged checkpoint", "checkpoint", e.Name.String(), "error", err)
		n.damaged[e.Name], newest = true, cmp.Or(newest, fmt.Errorf("%s: %w", e.Name, err))
	}
	if newest != nil {
		return false, fmt.Errorf("no checkpoint is whole: bring back the files or the hosts that have them, or move the folder away to start afresh: %w", newest)
	}
	n.logOnce(info, "there is no checkpoint to load")
	return false, nil
}

// A damage is a reason to try an earlier checkpoint.
type damage struct{ error }

func (d damage) Unwrap() error { return d.error }

// A holding is what a folder has of a checkpoint.
type holding struct {
	Manifest int   // the length of its JSON, if it has a sound one
	Flaw     error // or else why not
	Replicas []sizedReplica
}

func (n *node) loadFrom(ctx context.Context, from name, calls []*call) error {
	var (
		own     holding
		body    []byte
		refusal error
	)
	if n.tendsFolder() {
		body, own.Flaw = n.folder.readManifest(from)
		if own.Manifest, own.Replicas = len(body), n.folder.replicas(from); errors.Is(own.Flaw, errLaterFormat) {
			refusal = own.Flaw
		}
	}
	holdings, err := share(ctx, n, own, refusal)
	if err != nil {
		return err
	}
	root := slices.IndexFunc(holdings, func(h holding) bool { return h.Manifest > 0 })
	if root < 0 {
		for node, h := range holdings {
			if err = cmp.Or(err, n.onNode(node, h.Flaw)); unlessMissing(h.Flaw) != nil {
				return damage{n.onNode(node, h.Flaw)}
			}
		}
		return damage{err}
	}
	if unlessMissing(own.Flaw) != nil {
		n.logHere(warn, "a manifest is damaged, and another folder's takes its place", "error", own.Flaw)
	}
	if n.self() != root {
		body = make([]byte, holdings[root].Manifest)
	}
	for chunk := range slices.Chunk(body, n.chunk) {
		if err := collectives.BroadcastSlice(ctx, n.comm, root, chunk); err != nil {
			return n.fail(err)
		}
	}
	m, err := parseManifest(body)
	if err = n.shareError(ctx, err); err != nil {
		return err
	}
	origins, err := n.findOrigins(m, holdings)
	if err != nil {
		return damage{err}
	}

	var needs []need
	for i := range calls[0].parts {
		t, err := newTarget(m, calls, i, n.ranks)
		if err != nil {
			refusal = err
			break
		}
		if len(t.changes.Added)+len(t.changes.Dropped) > 0 {
			n.logOnce(warn, "a part's type has changed since it was saved", "part", t.stored.Name, "zeroed", t.changes.Added, "dropped", t.changes.Dropped)
		}
		needs = t.appendNeeds(needs)
	}
	if err := n.shareError(ctx, refusal); err != nil {
		return err
	}
	return n.fetch(ctx, from, needs, origins)
}

// An origin is a copy of a data file, and the node that reads it for this one.
type origin struct {
	node    int
	replica replica
}

// findOrigins returns the copies of each data file that have the right size, the best first. Those are the
// ones in the node's own folder. Nodes take the others in different orders, which spreads the reading.
func (n *node) findOrigins(m *manifest, holdings []holding) ([][]origin, error) {
	members := make([][]int, len(n.sites))
	for node, s := range n.sites {
		members[s.Folder] = append(members[s.Folder], node)
	}
	origins, flaws := make([][]origin, len(m.Files)), make([]error, len(m.Files))
	home := n.sites[n.self()].Folder
	for by := range holdings {
		tender := (home + by) % len(holdings)
		for _, found := range holdings[tender].Replicas {
			switch file := found.Replica.File; {
			case file >= len(m.Files):
			case found.Size != m.Files[file]:
				if by == 0 && n.tendsFolder() {
					n.logHere(warn, "a checkpoint's file has the wrong size", "checkpoint", m.Name, "file", found.Replica.String(), "size", found.Size, "saved", m.Files[file])
				}
			case tender == home:
				origins[file] = append(origins[file], origin{n.self(), found.Replica})
			default:
				origins[file] = append(origins[file], origin{members[tender][n.self()%len(members[tender])], found.Replica})
			}
		}
	}
	for node, h := range slices.Backward(holdings) {
		for _, found := range h.Replicas {
			if file := found.Replica.File; file < len(m.Files) && origins[file] == nil {
				flaws[file] = n.onNode(node, fmt.Errorf("%s has %s, and should have %d", found.Replica, fault.Count(found.Size, "byte"), m.Files[file]))
			}
		}
	}
	for file, size := range m.Files {
		if size > 0 && origins[file] == nil {
			return nil, cmp.Or(flaws[file], fmt.Errorf("no node has %s, or a copy of it", replica{file, 0}))
		}
	}
	return origins, nil
}
