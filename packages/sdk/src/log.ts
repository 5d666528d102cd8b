import { type Logger as Pino, pino } from 'pino';

/** VolumeMetadata that go with a log line. */
export type LogFields = Readonly<Record<string, unknown>>;

/** How much is logged. */
export type LogLevel = 'debug' | 'info' | 'warn' | 'error' | 'silent';

/** Structured logs. Inject it, or use `call.log` within a call. */
export abstract class Logger {
  abstract debug(message: string, fields?: LogFields): void;
  abstract info(message: string, fields?: LogFields): void;
  abstract warn(message: string, fields?: LogFields): void;
  abstract error(message: string, fields?: LogFields): void;
}

type Severity = keyof Logger;

/** Makes a logger that writes a line of JSON per entry, to standard error unless told otherwise. */
export function createLogger(level: LogLevel = 'info', output: { write(line: string): void } = process.stderr): Logger {
  const sink: Pino = pino(
    { level, base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (name) => ({ level: name }) } },
    output,
  );
  return loggerOf((severity, message, fields) => {
    sink[severity](fields ?? {}, message);
  });
}

export function loggerOf(write: (severity: Severity, message: string, fields?: LogFields) => void): Logger {
  const at =
    (severity: Severity): Logger[Severity] =>
    (message, fields) => {
      write(severity, message, fields);
    };
  return { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}
