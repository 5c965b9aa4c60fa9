// Package observe shows a running program: as a live page, with [Handler], and as OpenTelemetry
// metrics and spans, with [Instrument]. Neither ever shows the contents of a message.
//
// A program needs neither for "troupe ps", "troupe why", "troupe trace" or "troupe web", which every
// System answers. No other package of troupe links OpenTelemetry or the page.
package observe
