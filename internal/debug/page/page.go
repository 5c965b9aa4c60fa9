// Package page serves the live view of a namespace: one document, and the JSON that it polls.
package page

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/debug/inspect"
)

var (
	//go:embed page.html
	skeleton string
	//go:embed page.css
	style string
	//go:embed draw.js
	drawing string
	//go:embed page.js
	behaviour string

	// The document refers to no other path, so it works wherever a mux puts it.
	script   = drawing + behaviour
	document = strings.NewReplacer("/* style */", style, "/* script */", script).Replace(skeleton)
	policy   = fmt.Sprintf("default-src 'none'; connect-src 'self'; img-src data:; style-src %s; script-src %s; base-uri 'none'; form-action 'none'",
		digest(style), digest(script))
)

// digest is how a content security policy names inline text. A browser hashes it with plain line ends.
func digest(text string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// fresh is how long one look at the nodes serves all who ask, so that many viewers cost what one does.
const fresh = 500 * time.Millisecond

type handler struct {
	client *inspect.Client

	turn   chan struct{} // holds a value while the fields below are in use
	latest []byte
	taken  time.Time
	locate bool // the latest look found a straggler
}

// Handler serves the document at any path, and its data there with the query "?data".
func Handler(client *inspect.Client) http.Handler {
	return &handler{client: client, turn: make(chan struct{}, 1)}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", policy)
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "this page is read-only", http.StatusMethodNotAllowed)
	case r.URL.Query().Has("data"):
		data, err := h.data(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		header.Set("Content-Type", "application/json")
		_, _ = w.Write(data) // fails only if the browser has left
	default:
		header.Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write([]byte(document)) // likewise
	}
}

func (h *handler) data(ctx context.Context) ([]byte, error) {
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if time.Since(h.taken) < fresh {
		return h.latest, nil
	}
	view, err := h.client.Look(ctx, h.locate)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(newModel(h.client.Namespace(), view))
	if err != nil {
		return nil, err
	}
	h.latest, h.taken, h.locate = data, time.Now(), hasStraggler(view)
	return data, nil
}
