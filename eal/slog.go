package eal

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"

	"github.com/rs/zerolog"
)

// toSlog passes zerolog's events, each a JSON object, to a slog.Logger.
type toSlog struct{ log *slog.Logger }

func (s toSlog) Write(event []byte) (int, error) { return s.WriteLevel(zerolog.InfoLevel, event) }

func (s toSlog) WriteLevel(level zerolog.Level, event []byte) (int, error) {
	// The levels of slog lie four apart.
	ctx, to := context.Background(), 4*slog.Level(level-zerolog.InfoLevel)
	if !s.log.Enabled(ctx, to) {
		return len(event), nil
	}
	fields := json.NewDecoder(bytes.NewReader(event))
	var message string
	var attrs []slog.Attr
	_, err := fields.Token() // the opening brace
	for err == nil && fields.More() {
		var token json.Token
		var raw json.RawMessage
		if token, err = fields.Token(); err == nil {
			err = fields.Decode(&raw)
		}
		switch key, _ := token.(string); key {
		case zerolog.LevelFieldName:
		case zerolog.MessageFieldName:
			message = slogValue(raw).String()
		default:
			attrs = append(attrs, slog.Attr{Key: key, Value: slogValue(raw)})
		}
	}
	s.log.LogAttrs(ctx, to, message, attrs...)
	return len(event), err
}

func slogValue(raw json.RawMessage) slog.Value {
	var text string
	var number int64
	var flag bool
	switch {
	case json.Unmarshal(raw, &text) == nil:
		return slog.StringValue(text)
	case json.Unmarshal(raw, &number) == nil:
		return slog.Int64Value(number)
	case json.Unmarshal(raw, &flag) == nil:
		return slog.BoolValue(flag)
	}
	return slog.StringValue(string(raw))
}
