import { type ErrorCode, messageOf, toHawserError } from '../errors.js';
import { CommandFailed } from '../host/executor.js';
import { Breach } from './assertions.js';
import { originOf } from './effects/watched-parts.js';

/** Something that went wrong in a check. Without a remedy of its own, the check's fits. */
export interface Problem {
  readonly detail: string;
  readonly remedy?: string;
}

const MAKES = ['create', 'createSnapshot', 'restore', 'clone', 'createPool', 'grant', 'attach', 'fence'];
const UNDOES = ['delete', 'deleteSnapshot', 'detach', 'withdraw', 'unfence'];
const FINDS = ['get', 'getSnapshot', 'resolve'];

/** The failures that lie in how the kit was run, more likely than in the back end. */
const SETUP: Partial<Record<ErrorCode, string>> = {
  PermissionDenied:
    'Check the credentials in the config and the secrets. Listing, detaching and fencing get no secrets, so the ' +
    "config's must do for them.",
  NoSpace: 'Make room for four volumes and their copies, or give the kit a smaller size.',
  OutOfRange: 'Give the kit a size that the storage system takes, or declare the trait sizeStep.',
  Unavailable: 'Check that the storage system is up, and that the config names it.',
};

export function problemOf(error: unknown): Problem {
  return { detail: messageOf(error), remedy: error instanceof Breach ? error.remedy : adviceOn(error) };
}

function adviceOn(error: unknown): string | undefined {
  const { code, message } = toHawserError(error);
  if (code === 'Timeout') {
    return (
      'Find what the back end waited for, and name it with call.step() if the message does not. If the storage is ' +
      'only slow, give the kit a longer time limit.'
    );
  }
  if (message.includes('gave an answer that is wrong')) return "Have that method return what its contract's type says.";
  const origin = originOf(error);
  if (!origin) return SETUP[code];

  const { method, thrown } = origin;
  if (code === 'AlreadyExists' && MAKES.includes(method)) {
    return `Have ${method}() look for what an earlier call made, and return that instead of throwing.`;
  }
  if (code === 'NotFound' && UNDOES.includes(method)) return `Have ${method}() succeed when there is nothing to undo.`;
  if (code === 'NotFound' && FINDS.includes(method)) return `Have ${method}() return undefined for what is missing.`;
  if (code === 'InUse' && method === 'delete') {
    return (
      'Have detach() and withdraw() undo all that delete() counts as a use. If it is the snapshots that keep the ' +
      'volume, declare the trait snapshotsGoWithVolume.'
    );
  }
  if (SETUP[code] !== undefined) return `${method}() threw ${code}. ${SETUP[code]}`;
  if (thrown instanceof CommandFailed) return `Have ${method}() expect this answer of ${thrown.program}, or avoid it.`;
  const frame = /^ +(at (?!.*node:).*)$/m.exec(stackOf(thrown))?.[1];
  return `${method}() must succeed here. Find out why it threw${frame === undefined ? '' : `, ${frame}`}.`;
}

/** The innermost cause shows where the trouble began. */
function stackOf(error: unknown): string {
  const { cause, stack } = Object(error) as Partial<Error>;
  return (cause === undefined ? '' : stackOf(cause)) + (stack ?? '');
}
