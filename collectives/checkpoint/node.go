package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// A node does the work of a process's ranks, one call at a time. Its methods that take a context are
// collective among the nodes. They return the same error on all, or else leave the nodes broken.
type node struct {
	settings
	firstRank int
	ranks     int            // in all nodes
	comm      *topology.Comm // has one rank of each node
	acks      *topology.Comm // the same, for the answers of streams
	log       *slog.Logger

	folder   folder
	samePath bool   // all nodes have that path, whether or not it is one folder
	id       string // the same on all nodes
	chunk    int    // the most bytes in a message
	sites    []site
	writers  [][]int // of each node's data, or nil until every node has been able to probe its folder
	known    map[name]bool
	damaged  map[name]bool
	numbered int64 // the number of the last save, or 0
}

func (n *node) self() int { return n.comm.Rank() }

// tendsFolder reports whether this is the node that lists its folder, and commits and removes there.
func (n *node) tendsFolder() bool { return n.sites[n.self()].Folder == n.self() }

// broken returns why the nodes can no longer talk, if so.
func (n *node) broken() error { return (*comm.Comm)(n.comm).Err() }

// fail breaks the nodes because of err, unless that is nil, and returns it.
func (n *node) fail(err error) error {
	if err != nil {
		(*comm.Comm)(n.comm).Break(err)
	}
	return err
}

// interrupted is asked between blocks. If the call is over, it breaks the nodes.
func (n *node) interrupted(ctx context.Context) error { return n.fail((*comm.Comm)(n.comm).Ready(ctx)) }

const (
	info = slog.LevelInfo
	warn = slog.LevelWarn
)

// logHere logs what only this node knows.
func (n *node) logHere(level slog.Level, text string, details ...any) {
	n.log.Log(context.Background(), level, "troupe: "+text, append([]any{"folder", string(n.folder)}, details...)...)
}

// logOnce logs what all nodes know.
func (n *node) logOnce(level slog.Level, text string, details ...any) {
	if n.self() == 0 {
		n.logHere(level, text, details...)
	}
}

// failed words the error of a call, alike on all nodes.
func (n *node) failed(kind string, err error) error {
	if n.samePath {
		return fmt.Errorf("%s in %s: %w", kind, n.folder, err)
	}
	return fmt.Errorf("%s: %w", kind, err)
}

// onNode adds a node's name to its error, which may be nil, unless there is no other node.
func (n *node) onNode(node int, err error) error {
	if err == nil || n.comm.Size() == 1 {
		return err
	}
	return fmt.Errorf("on %s: %w", printable.Text(n.comm.Node(node)), err)
}

// share returns each node's v, and the first of their errors.
func share[T any](ctx context.Context, n *node, v T, own error) ([]T, error) {
	type result struct {
		Value T
		Err   error
	}
	if own != nil && n.broken() != nil {
		return nil, own
	}
	results, err := collectives.AllGather(ctx, n.comm, result{v, own})
	if err != nil {
		return nil, n.fail(err)
	}
	results[n.self()].Err = own // which has kept its type
	values := make([]T, len(results))
	for node, r := range results {
		values[node], err = r.Value, cmp.Or(err, n.onNode(node, r.Err))
	}
	return values, err
}

// shareError waits for all nodes, and returns the first of their errors.
func (n *node) shareError(ctx context.Context, own error) error {
	_, err := share(ctx, n, false, own)
	return err
}

func (n *node) open(ctx context.Context, calls []*call) error {
	n.folder, n.known, n.damaged = folder(calls[0].dir), map[name]bool{}, map[name]bool{}
	var err error
	if i := slices.IndexFunc(calls, func(c *call) bool { return c.dir != calls[0].dir }); i >= 0 {
		err = fmt.Errorf("%w: rank %d has the folder %s, and rank %d has %s: the ranks of one process share a folder",
			comm.ErrMismatch, calls[0].rank, calls[0].dir, calls[i].rank, calls[i].dir)
	} else {
		err = makeFolder(string(n.folder))
	}
	type greeting struct {
		ID         string
		MaxMessage int64
		Folder     folder
	}
	all, err := share(ctx, n, greeting{newID(), (*comm.Comm)(n.comm).MaxMessage(), n.folder}, err)
	n.samePath = !slices.ContainsFunc(all, func(g greeting) bool { return g.Folder != n.folder })
	if err != nil {
		return err
	}
	n.id, n.chunk = all[0].ID, chunkBytes
	for _, g := range all {
		n.chunk = int(min(int64(n.chunk), g.MaxMessage))
	}
	// A folder that is full or read-only can still be loaded. A save tries again, and reports the error.
	if err := n.findSites(ctx); err != nil && n.broken() != nil {
		return err
	}
	entries, err := n.survey(ctx)
	n.adopt(entries)
	return err
}

// findSites finds out which nodes share a folder. If it fails, each counts as having its own.
func (n *node) findSites(ctx context.Context) error {
	n.sites = make([]site, n.comm.Size())
	for node := range n.sites {
		n.sites[node].Folder = node
	}
	probe := n.folder.probe(n.id, n.self())
	err := n.shareError(ctx, os.WriteFile(probe, nil, 0o666))
	var sites []site
	if err == nil {
		own := site{}
		own.Host, _ = os.Hostname() // without it, folders alone decide
		own.Folder, err = n.folder.firstProber(n.id, n.self())
		sites, err = share(ctx, n, own, err)
	}
	_ = os.Remove(probe) // a later save removes one that stays
	if err != nil {
		return err
	}
	copies := 1
	for node, s := range sites {
		if sites[s.Folder].Folder != s.Folder { // a file system that is slow to show new files
			sites[node].Folder = sites[s.Folder].Folder
		}
		if sites[node].Folder != 0 {
			copies = 2
		}
	}
	if n.copies > len(sites) {
		n.logOnce(warn, "checkpoints get fewer copies than were asked for, since each node writes one", "copies", n.copies, "nodes", len(sites))
	}
	n.sites, n.writers = sites, chooseWriters(sites, cmp.Or(n.copies, copies))
	return nil
}

// survey returns the checkpoints in all the folders, the newest first.
func (n *node) survey(ctx context.Context) (entries []entry, err error) {
	if n.tendsFolder() {
		entries, err = n.folder.list()
	}
	lists, err := share(ctx, n, entries, err)
	if err != nil {
		return nil, err
	}
	all := map[name]entry{}
	for _, e := range slices.Concat(lists...) {
		all[e.Name] = entry{e.Name, e.Committed || all[e.Name].Committed}
	}
	return slices.SortedFunc(maps.Values(all), func(a, b entry) int { return b.Name.compare(a.Name) }), nil
}

// adopt takes the entries for the job's own past. That includes the unfinished ones, which a node that
// the job has lost may yet commit.
func (n *node) adopt(entries []entry) {
	for _, e := range entries {
		n.known[e.Name] = true
	}
}

// checkAlone returns an error if another Store has committed one of the entries since this one adopted.
func (n *node) checkAlone(entries []entry) error {
	for _, e := range entries {
		if e.Committed && e.Name.ID != n.id && !n.known[e.Name] {
			return fmt.Errorf("another job has saved %s in the folder since this one opened it: give each job a folder of its own", e.Name)
		}
	}
	return nil
}
