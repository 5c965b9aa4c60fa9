// Package page serves the live view of a namespace: one document, and the JSON that it polls.
package page

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/debug/inspect"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/report/snapshot"
)

var (
	//go:embed page.html
	skeleton string
	//go:embed page.css
	style string
	//go:embed dom.js
	elements string
	//go:embed draw.js
	drawing string
	//go:embed cards.js
	cards string
	//go:embed page.js
	behaviour string

	// The document refers to no other path, so it works wherever a mux puts it.
	script   = elements + drawing + cards + behaviour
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

// A Config says what a page shows.
type Config struct {
	// Client returns the client for the next look. Calls do not overlap. The page shows its error,
	// which may be an [Ending].
	Client func(context.Context) (*inspect.Client, error)

	// Name is the job or pool to show first, if any.
	Name string

	// Run is for a page that ends with a run: a context that is then cancelled with an [Ending].
	// Open pages hear of that at once, even those that are out of sight.
	Run context.Context
}

// An Ending says that a run is over, and how.
type Ending struct {
	Text   string
	Failed bool
}

func (e Ending) Error() string { return e.Text }

// An answer is the reply to a poll. It has a picture only if some node has answered.
type answer struct {
	Status  string          `json:"status"` // "live", "no answer", "ended" or "failed"
	Notice  string          `json:"notice,omitempty"`
	Final   bool            `json:"final,omitempty"`
	Age     int64           `json:"age_ms"` // since the nodes were asked
	Picture json.RawMessage `json:"picture,omitempty"`
}

type handler struct {
	Config

	turn            chan struct{} // holds a value while the fields below are in use
	latest          answer
	asked, answered time.Time
	locate          bool // the latest look found a straggler
}

// Handler serves the document at any path. There the query "?data" gets its data, and "?end" waits
// for the end of the run.
func Handler(cfg Config) http.Handler {
	return &handler{Config: cfg, turn: make(chan struct{}, 1)}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", policy)
	switch query := r.URL.Query(); {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "this page is read-only", http.StatusMethodNotAllowed)
	case query.Has("data"):
		h.reply(w, r, h.poll)
	case query.Has("end") && h.Run == nil:
		w.WriteHeader(http.StatusNoContent)
	case query.Has("end"):
		h.reply(w, r, func(ctx context.Context) answer {
			<-ctx.Done()
			return failure(ctx.Err())
		})
	default:
		header.Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write([]byte(document)) // fails only if the browser has left
	}
}

// reply sends what get returns, unless the run ends first.
func (h *handler) reply(w http.ResponseWriter, r *http.Request, get func(context.Context) answer) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	if h.Run != nil {
		defer context.AfterFunc(h.Run, cancel)()
	}
	a := get(ctx)
	if h.Run != nil && h.Run.Err() != nil {
		a = failure(context.Cause(h.Run))
		a.Final = true
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(a) // fails only if the browser has left
}

func failure(err error) answer {
	a := answer{Status: "no answer", Notice: printable.Text(err.Error())}
	if ending, ok := errors.AsType[Ending](err); ok {
		if a.Status = "ended"; ending.Failed {
			a.Status = "failed"
		}
	}
	return a
}

func (h *handler) poll(ctx context.Context) answer {
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return failure(ctx.Err())
	}
	if time.Since(h.answered) >= fresh {
		asked := time.Now()
		picture, err := h.look(ctx)
		a := answer{Status: "live", Picture: picture}
		if err != nil {
			a = failure(err)
		}
		if ctx.Err() != nil {
			return a // one viewer has left, which is no news for the others
		}
		h.latest, h.asked, h.answered = a, asked, time.Now()
	}
	h.latest.Age = time.Since(h.asked).Milliseconds()
	return h.latest
}

func (h *handler) look(ctx context.Context) ([]byte, error) {
	client, err := h.Client(ctx)
	if err != nil {
		return nil, err
	}
	view, err := client.Look(ctx, h.locate)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(view.Nodes, func(n snapshot.Node) bool { return !n.Silent }) {
		cause := "the nodes or their NATS server are stopped, cut off or not running"
		if !client.Connected() {
			cause = "the connection to the NATS server is lost"
		}
		return nil, fmt.Errorf("nobody answers in namespace %s: %s", printable.Text(client.Namespace()), cause)
	}
	h.locate = hasStraggler(view)
	return json.Marshal(newModel(client.Namespace(), h.Name, view))
}
