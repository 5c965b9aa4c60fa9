package codec

import (
	"errors"
	"fmt"
	"math/big"
	"net" //nolint:depguard // Only for the type IP.
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"time"
)

// standardProxies serves the types of the standard library that have no marshalling methods, or
// whose methods lose something. The proxies' fields are stored: see docs/values.md.
var standardProxies = func() map[reflect.Type]*proxy {
	all := map[reflect.Type]*proxy{}
	for _, p := range []*proxy{
		newProxy(encodeFloat, decodeFloat),
		newProxy(encodeRegexp, decodeRegexp),
		newProxy(encodeUser, decodeUser),
		newProxy( // its text is not always read as the same fields
			func(u *url.URL) (urlFields, error) { return urlFields(*u), nil },
			func(f urlFields, u *url.URL) error { *u = url.URL(f); return nil }),
		newProxy( // its text does not tell 4 bytes from 16
			func(ip *net.IP) ([]byte, error) { return *ip, nil },
			func(b []byte, ip *net.IP) error { *ip = b; return nil }),
		newProxy(encodeLocation, decodeLocation),
	} {
		p.standard = true
		all[p.of.Elem()] = p
	}
	return all
}()

type urlFields url.URL

// encodeLocation describes a copy, as the receiver will have, so that both store the same bytes.
func encodeLocation(loc *time.Location) (time.Time, error) {
	return time.Unix(0, 0).In(new(copyOf(loc))), nil
}

func decodeLocation(t time.Time, loc *time.Location) error {
	*loc = copyOf(t.Location())
	return nil
}

func copyOf(loc *time.Location) time.Location {
	_ = loc.String() // time.Local is filled in by its first use
	return *loc
}

// floatFields is a big.Float. Its text method rounds, and its gob depends on the size of a word.
type floatFields struct {
	Value     string // exact, as in "0x.cp-1"
	Precision uint32
	Mode      big.RoundingMode
}

func encodeFloat(f *big.Float) (floatFields, error) {
	return floatFields{f.Text('p', 0), uint32(f.Prec()), f.Mode()}, nil
}

func decodeFloat(from floatFields, f *big.Float) error {
	// Decimal text would be worked out to the full precision, whatever that is.
	digits := strings.TrimLeft(from.Value, "+-")
	if digits != "0" && digits != "Inf" && !strings.HasPrefix(digits, "0x") || from.Mode > big.ToPositiveInf {
		return fmt.Errorf("found a malformed big.Float, %.40q", from.Value)
	}
	if _, _, err := f.SetPrec(uint(from.Precision)).Parse(from.Value, 0); err != nil {
		return err
	}
	f.SetPrec(uint(from.Precision)).SetMode(from.Mode) // Parse has changed a precision of 0
	return nil
}

// regexpFields is a regexp.Regexp, whose text method does not say how it was compiled.
type regexpFields struct {
	Pattern        string
	Longest, POSIX bool
}

func encodeRegexp(re *regexp.Regexp) (regexpFields, error) {
	pattern := re.String()
	if reflect.ValueOf(re).Elem().IsZero() {
		return regexpFields{}, nil
	}
	for _, fields := range []regexpFields{{pattern, false, false}, {pattern, true, false}, {pattern, true, true}} {
		var again regexp.Regexp
		if decodeRegexp(fields, &again) == nil && reflect.DeepEqual(&again, re) {
			return fields, nil
		}
	}
	return regexpFields{}, errors.New("the regexp cannot be compiled again; send its pattern as a string")
}

func decodeRegexp(from regexpFields, re *regexp.Regexp) error {
	compile := regexp.Compile
	if from.POSIX {
		compile = regexp.CompilePOSIX
	}
	compiled, err := compile(from.Pattern)
	if err != nil {
		return err
	}
	if *re = *compiled; from.Longest {
		re.Longest()
	}
	return nil
}

// userFields is a url.Userinfo.
type userFields struct {
	Name     string
	Password *string
}

func encodeUser(u *url.Userinfo) (userFields, error) {
	fields := userFields{Name: u.Username()}
	if password, ok := u.Password(); ok {
		fields.Password = &password
	}
	return fields, nil
}

func decodeUser(from userFields, u *url.Userinfo) error {
	if *u = *url.User(from.Name); from.Password != nil {
		*u = *url.UserPassword(from.Name, *from.Password)
	}
	return nil
}
