package watch

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"
)

const (
	headerLimit    = 30 * time.Second
	maxConfigBytes = 32 << 20
)

// serveHTTP stands before a management port, from which SDKs also read configs.
func (p *Proxy) serveHTTP(listener net.Listener, address string) {
	quiet := log.New(io.Discard, "", 0)
	transport := &http.Transport{DialContext: (&net.Dialer{Timeout: dialLimit}).DialContext, DisableCompression: true}
	server := &http.Server{ReadHeaderTimeout: headerLimit, ErrorLog: quiet, Handler: &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme, request.Out.URL.Host, request.Out.Host = "http", address, address
			if holdsConfigs(request.In) {
				request.Out.Header.Del("Accept-Encoding")
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode != http.StatusOK || !holdsConfigs(response.Request) {
				return nil
			}
			own, _ := response.Request.Context().Value(http.LocalAddrContextKey).(net.Addr)
			return (&readdresser{proxy: p, upstream: address, ownHost: hostOf(own.String())}).readdressBody(response)
		},
	}}
	context.AfterFunc(p.group.Context(), func() {
		_ = server.Close()
		transport.CloseIdleConnections()
	})
	p.group.Go(func() { _ = server.Serve(listener) })
}

func holdsConfigs(request *http.Request) bool {
	return request.Method == http.MethodGet && strings.HasPrefix(request.URL.Path, "/pools")
}

func (r *readdresser) readdressBody(response *http.Response) error {
	if response.ContentLength < 0 || response.ContentLength > maxConfigBytes {
		lines := bufio.NewScanner(response.Body)
		lines.Buffer(nil, maxConfigBytes)
		lines.Split(linesWithEnds)
		response.Body, response.ContentLength = &configStream{readdresser: r, lines: lines, Closer: response.Body}, -1
		response.Header.Del("Content-Length")
		return nil
	}
	body, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	body = r.config(body)
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}

// configStream has a config on each line that is not empty.
type configStream struct {
	*readdresser
	io.Closer
	lines *bufio.Scanner
	rest  []byte
}

func (s *configStream) Read(p []byte) (int, error) {
	if len(s.rest) == 0 {
		if !s.lines.Scan() {
			if err := s.lines.Err(); err != nil {
				return 0, err
			}
			return 0, io.EOF
		}
		s.rest = s.config(s.lines.Bytes())
	}
	n := copy(p, s.rest)
	s.rest = s.rest[n:]
	return n, nil
}

func linesWithEnds(data []byte, atEOF bool) (advance int, line []byte, _ error) {
	advance = bytes.IndexByte(data, '\n') + 1
	if advance == 0 && atEOF {
		advance = len(data)
	}
	if advance == 0 {
		return 0, nil, nil
	}
	return advance, data[:advance], nil
}
