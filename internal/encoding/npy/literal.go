package npy

import (
	"fmt"
	"strconv"
	"strings"
)

// A header is a Python literal. Its values become bool, int, string, map[string]any and these two.
type (
	tuple []any
	list  []any
)

const maxDepth = 64

// A parser reads the literals that Python's repr writes for a header.
type parser struct {
	rest string
	err  error
}

func parseLiteral(text string) (any, error) {
	p := parser{rest: text}
	value := p.value(maxDepth)
	if p.skipSpace(); p.rest != "" {
		p.fail("the end")
	}
	return value, p.err
}

func (p *parser) fail(want string) {
	if p.err == nil {
		p.err = fmt.Errorf("want %s at %.20q", want, p.rest)
	}
	p.rest = ""
}

func (p *parser) skipSpace() { p.rest = strings.TrimLeft(p.rest, " \t\r\n") }

// take moves past token, if that comes next.
func (p *parser) take(token string) (ok bool) {
	p.skipSpace()
	p.rest, ok = strings.CutPrefix(p.rest, token)
	return ok
}

func (p *parser) value(depth int) any {
	var items []any
	item := func() { items = append(items, p.value(depth-1)) }
	switch {
	case depth == 0:
		p.fail("less nesting")
		return nil
	case p.take("True"):
		return true
	case p.take("False"):
		return false
	case p.take("'"), p.take("u'"):
		return p.text('\'')
	case p.take(`"`):
		return p.text('"')
	case p.take("("):
		p.sequence(")", item)
		return tuple(items)
	case p.take("["):
		p.sequence("]", item)
		return list(items)
	case p.take("{"):
		entries := map[string]any{}
		p.sequence("}", func() {
			key, ok := p.value(depth - 1).(string)
			if !ok || !p.take(":") {
				p.fail("a colon after a key")
			}
			entries[key] = p.value(depth - 1)
		})
		return entries
	default:
		return p.length()
	}
}

// sequence reads items with commas between them, and perhaps after the last.
func (p *parser) sequence(closer string, item func()) {
	for p.err == nil && !p.take(closer) {
		if item(); p.take(closer) {
			return
		}
		if !p.take(",") {
			p.fail("a comma or " + closer)
		}
	}
}

func (p *parser) text(quote byte) string {
	var text strings.Builder
	for !strings.HasPrefix(p.rest, string(quote)) {
		char, _, rest, err := strconv.UnquoteChar(p.rest, quote)
		if err != nil {
			p.fail("the rest of a string")
			return ""
		}
		text.WriteRune(char)
		p.rest = rest
	}
	p.rest = p.rest[1:]
	return text.String()
}

func (p *parser) length() int {
	rest := strings.TrimLeft(p.rest, "0123456789")
	n, err := strconv.Atoi(p.rest[:len(p.rest)-len(rest)])
	if err != nil {
		p.fail("a string, a bool or a length that fits an int")
		return 0
	}
	p.rest = strings.TrimPrefix(rest, "L") // as Python 2 wrote
	return n
}
