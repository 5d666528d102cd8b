import { type CallOptions, type Client, Status, connect } from '@hawser/frontend-csi/client';
import { type ErrorCode, HawserError, InvalidArgument, type Secrets, Unavailable, Unsupported } from '@hawser/sdk';
import { type Command, InvalidArgumentError } from 'commander';
import { endpointOption, secretFile, envOption } from '../options.js';
import { type Format, outputOption } from '../output.js';
import { readSecrets } from '../secrets.js';

/** A client of a running driver, with the options that the command was given. */
export interface Connection extends Client {
  readonly format: Format;
  readonly secrets: Secrets;
  readonly callOptions: CallOptions;
}

interface Options {
  readonly endpoint: string;
  readonly output: Format;
  readonly secret?: Readonly<Record<string, string>>;
  readonly timeout?: number;
}

const CODES: Readonly<Record<number, ErrorCode>> = {
  [Status.INVALID_ARGUMENT]: 'InvalidArgument',
  [Status.OUT_OF_RANGE]: 'OutOfRange',
  [Status.NOT_FOUND]: 'NotFound',
  [Status.ALREADY_EXISTS]: 'AlreadyExists',
  [Status.FAILED_PRECONDITION]: 'Refused',
  [Status.RESOURCE_EXHAUSTED]: 'NoSpace',
  [Status.PERMISSION_DENIED]: 'PermissionDenied',
  [Status.UNIMPLEMENTED]: 'Unsupported',
  [Status.UNAVAILABLE]: 'Unavailable',
  [Status.DEADLINE_EXCEEDED]: 'Timeout',
};

/** For work that takes as long as the volume is large. `--timeout` goes before it. */
export const LONG_CALL: CallOptions = { timeoutMs: 24 * 3600_000 };

/** How gRPC for Node, and gRPC for Go, answer a call of the admin service that the server does not know. */
const UNKNOWN_ADMIN_CALL = /^(The server does not implement the method \/|unknown service )hawser\.v1\.Admin/;

/** How a Hawser from before `--freeze` answers it. */
const UNKNOWN_FREEZE = 'The snapshot parameter "freeze" is unknown.';

/** Gives a command, and those below it, the options that `withConnection` reads. */
export function addConnectionOptions(command: Command): Command {
  return command
    .enablePositionalOptions(false)
    .configureHelp({ showGlobalOptions: true })
    .addOption(endpointOption())
    .addOption(outputOption())
    .addOption(
      envOption('--secret <key=file>', 'a credential, read from a file; may be repeated').argParser(secretFile),
    )
    .addOption(
      envOption(
        '--timeout <seconds>',
        'how long to wait (default: 120, 600 for a rekey, and a day for a copy, a transfer or a trim, and no limit for a move)',
      ).argParser(count),
    );
}

/** Reads a whole number, which is kept small enough to be a timer's delay in seconds. */
export function count(text: string): number {
  if (!/^[1-9]\d{0,5}$/.test(text)) throw new InvalidArgumentError('Give a whole number from 1 to 999999.');
  return Number(text);
}

/** Runs `work` on the driver that the command's options name, and turns gRPC statuses back into Hawser's errors. */
export async function withConnection(command: Command, work: (driver: Connection) => Promise<void>): Promise<void> {
  const { endpoint, output: format, secret = {}, timeout } = command.optsWithGlobals<Options>();
  const secrets = await readSecrets(secret);
  let client: Client | undefined;
  try {
    client = connect(endpoint);
    await work({ ...client, format, secrets, callOptions: timeout === undefined ? {} : { timeoutMs: timeout * 1000 } });
  } catch (error) {
    throw explain(error, endpoint);
  } finally {
    client?.close();
  }
}

function explain(cause: unknown, endpoint: string): unknown {
  if (cause instanceof RangeError) return new InvalidArgument(cause.message, { cause });
  if (!(cause instanceof Error && 'code' in cause && 'details' in cause)) return cause;
  const details = String(cause.details);
  const errno = /^No connection established.*?\b(E[A-Z]{4,})\b/.exec(details)?.[1];
  if (details === 'Connection dropped') {
    return new Unavailable(
      'The driver went away during the request. Repeat it once the driver is back: that is safe.',
      { cause },
    );
  }
  if (cause.code === Status.UNIMPLEMENTED && UNKNOWN_ADMIN_CALL.test(details)) {
    return new Unsupported(
      `The driver at ${endpoint} lacks this command: it is an older Hawser, or another CSI driver. Upgrade it, or check --endpoint.`,
      { cause },
    );
  }
  if (details.startsWith(UNKNOWN_FREEZE)) {
    const message = `The driver at ${endpoint} is an older Hawser, which takes no "freeze". Upgrade it, or leave that out.`;
    return new Unsupported(message, { cause });
  }
  if (errno === undefined) return new HawserError(CODES[Number(cause.code)] ?? 'Internal', details, { cause });
  if (errno === 'EACCES') {
    return new HawserError('PermissionDenied', `Only its owner may use ${endpoint}. Run this as that user.`, { cause });
  }
  const message = `No driver answers at ${endpoint} (${errno}). Start one with "hawser serve", as the same user, or give its --endpoint.`;
  return new Unavailable(message, { cause });
}

/** For `catch`, on a call that an older driver does not have. */
export function unlessTooOld(error: unknown): undefined {
  if (error instanceof Error && 'code' in error && error.code === Status.UNIMPLEMENTED) return undefined;
  throw error;
}
