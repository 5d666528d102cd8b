import type { Secrets } from '../../contracts/call.js';
import { type LogFields, type Logger, loggerOf } from '../../log.js';

/** Blanks a call's secrets out of a text. */
export type Redactor = (text: string) => string;

/** Secrets also carry names, such as `userID: admin`. Blanking those would garble the messages that must name them. */
const NAME = /^(user|admin|login|cluster)[_.-]?(id|name)?$/i;

export function redactorOf(secrets: Secrets): Redactor | undefined {
  const forms = Object.entries(secrets)
    .filter(([key, value]) => value.trim() !== '' && !NAME.test(key))
    .flatMap(([, value]) => [value.trim(), JSON.stringify(value.trim()).slice(1, -1)])
    .sort((a, b) => b.length - a.length);
  if (forms.length === 0) return undefined;
  return (text) => forms.reduce((rest, form) => rest.replaceAll(form, '***'), text);
}

/** A logger that adds `context` to each line, and keeps secrets off it. */
export function callLogger(log: Logger, context: LogFields, redact: Redactor | undefined): Logger {
  const clean = (_key: string, value: unknown): unknown => {
    const shown = value instanceof Error ? value.message : typeof value === 'bigint' ? String(value) : value;
    return redact && typeof shown === 'string' ? redact(shown) : shown;
  };
  return loggerOf((severity, message, fields) => {
    const cleaned = redact && fields ? (JSON.parse(JSON.stringify(fields, clean)) as LogFields) : fields;
    log[severity](redact ? redact(message) : message, { ...context, ...cleaned });
  });
}
