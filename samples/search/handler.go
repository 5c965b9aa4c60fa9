package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
)

const (
	mostTerms = 64
	mostHits  = 1000
)

// handler serves GET /search?q=WORDS&n=LIMIT as a JSON list of hits, best first.
func handler(idx *index) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /search", func(w http.ResponseWriter, r *http.Request) {
		q, err := parseQuery(r.FormValue("q"), cmp.Or(r.FormValue("n"), "10"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		hits, err := idx.search(ctx, q)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(hits) // fails only if the client has gone
	})
	return mux
}

func parseQuery(text, limit string) (q Query, err error) {
	q.Terms = slices.Compact(slices.Sorted(words(text)))
	if len(q.Terms) == 0 || len(q.Terms) > mostTerms {
		return q, fmt.Errorf("q has %d different words: give 1 to %d, as in /search?q=some+words", len(q.Terms), mostTerms)
	}
	if q.Limit, err = strconv.Atoi(limit); err != nil || q.Limit < 1 || q.Limit > mostHits {
		return q, fmt.Errorf("n is %.20q: give a number from 1 to %d", limit, mostHits)
	}
	return q, nil
}
