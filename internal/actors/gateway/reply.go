package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/encoding/fault"
)

// The codes of error replies, unless a method gives its own.
const (
	codeBadRequest  = 400
	codeNotFound    = 404
	codeFailed      = 500
	codeUnavailable = 503
)

// ranHeader says whether the method ran, which a code cannot: a method may give any.
const ranHeader = "Troupe-Ran"

// A reply is what a client is told.
type reply struct {
	ran  string // "yes", "no" or "maybe"
	body []byte

	err  error
	code int
}

func refusal(code int, err error) reply { return reply{ran: "no", err: err, code: code} }

func replyTo(r shard.Response) reply {
	switch {
	case r.Status == shard.Ran:
		code := codeFailed
		if coded, ok := errors.AsType[*fault.CodedError](r.Err); ok {
			code = coded.Code
		}
		return reply{ran: "yes", body: r.Body, err: r.Err, code: code}
	case r.Status != shard.NotRun:
		return reply{ran: "maybe", err: r.Err, code: codeFailed}
	case errors.Is(r.Err, ErrBadBody):
		return refusal(codeBadRequest, r.Err)
	case errors.Is(r.Err, method.ErrNotMethod):
		return refusal(codeNotFound, r.Err)
	}
	return refusal(codeUnavailable, r.Err)
}

// ErrBadBody is how an actor refuses a body that does not fit its method.
var ErrBadBody = fault.BadBody.New("malformed body")

func (c *call) respond(r reply) {
	if r.err == nil && c.msg.Reply != "" {
		contentType := "application/json"
		if c.request.Msgpack {
			contentType = "application/msgpack"
		}
		header := nats.Header{"Content-Type": {contentType}, ranHeader: {r.ran}}
		if err := c.msg.RespondMsg(&nats.Msg{Header: header, Data: r.body}); err != nil {
			r.code, r.err = codeFailed, fmt.Errorf("the method ran, but its reply of %d bytes cannot be sent: %w", len(r.body), err)
		}
	}
	if r.err != nil {
		c.respondError(r)
	}
}

// respondError repeats the error in the body, for clients that show no headers.
func (c *call) respondError(r reply) {
	const longest = 1000
	c.gateway.stats.countError(c.request.Method, r.code)
	text := r.err.Error()
	text = strings.Join(strings.Fields(strings.ToValidUTF8(text[:min(len(text), longest)], "")), " ")
	body, _ := json.Marshal(map[string]any{"code": r.code, "error": text}) // cannot fail
	header := nats.Header{
		micro.ErrorHeader: {text}, micro.ErrorCodeHeader: {strconv.Itoa(r.code)},
		"Content-Type": {"application/json"}, ranHeader: {r.ran},
	}
	if c.msg.RespondMsg(&nats.Msg{Header: header, Data: body}) != nil { // as when nobody waits for a reply
		c.gateway.cfg.Bus.Config().Logger.Warn("a call from a NATS client failed", "subject", c.msg.Subject, "error", text)
	}
}
