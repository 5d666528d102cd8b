import type { Token } from '../contracts/token.js';
import { InvalidArgument } from '../errors.js';

/** Changes what one token stands for. Make one with {@link replace} or {@link wrap}. */
export interface Replacement {
  readonly token: Token<unknown>;
  readonly value: unknown;
  /** Set by `wrap`, whose `value` is the wrapper. */
  readonly wraps?: boolean;
}

/** Gives what a token stands for, with its wrappers. */
export type Resolve = <T>(token: Token<T>) => T;

/** Returns a plain object with the members of `inner` that it changes. */
export type Wrapper<T> = (inner: T, resolve: Resolve) => Partial<T>;

/** What a back end may leave out of a contract, and a wrapper may add. */
const OPTIONAL_METHODS: readonly PropertyKey[] = [
  'listNamed',
  'check',
  'checkSetup',
  'locateNode',
  'refresh',
  'verify',
  'start',
  'stop',
];

/** Has `value` used wherever `token` is asked for: a contract, one of the sdk's services, or a class of the back end. */
export function replace<T>(token: Token<T>, value: NoInfer<T>): Replacement {
  return { token, value };
}

/**
 * Overrides some members of what `token` stands for, and leaves it the rest. Of several wrappers, the last is outermost.
 * Wrapping an ability that the back end lacks does nothing. A wrapper may resolve its own token only inside a method.
 */
export function wrap<T extends object>(token: Token<T>, wrapper: Wrapper<NoInfer<T>>): Replacement {
  return { token, value: wrapper, wraps: true };
}

/** The caller may be plain JavaScript, and a wrapper that is ignored without a word could be a quota. */
export function checkReplacements(replacements: unknown): void {
  const isValid = (one: unknown): boolean => {
    const { token, value, wraps } = Object(one) as Partial<Replacement>;
    return typeof token === 'function' && (wraps ? typeof value === 'function' : value !== undefined);
  };
  if (Array.isArray(replacements) && replacements.every(isValid)) return;
  throw new InvalidArgument(
    '"replacements" must be a list of replace(token, value) and wrap(token, function). A token is a class or a contract ' +
      'that you import, not its name.',
  );
}

export function applyWrappers(
  token: Token<unknown>,
  instance: unknown,
  replacements: readonly Replacement[],
  resolve: Resolve,
): unknown {
  // `wrap` has checked these types.
  const wrappers = replacements.flatMap((one) =>
    one.wraps && one.token === token ? (one.value as Wrapper<object>) : [],
  );
  return wrappers.reduce((inner, wrapper) => overlay(token, inner, wrapper(inner, resolve)), instance as object);
}

function overlay({ name: wrapped }: Token<unknown>, inner: object, overrides: unknown): object {
  if (!isPlainObject(overrides)) {
    throw new InvalidArgument(
      `A wrapper of ${wrapped} must return a plain object of the members that it changes, and cannot be async.`,
    );
  }
  const entries = new Map<PropertyKey, unknown>(Object.entries(overrides));
  const unknown = [...entries.keys()].find((name) => !(name in inner) && !OPTIONAL_METHODS.includes(name));
  if (unknown !== undefined)
    throw new InvalidArgument(`${wrapped} has no member "${String(unknown)}" for a wrapper to change.`);
  // A proxy must give a frozen target's own members unchanged, so the target is an empty object that inherits them.
  return new Proxy(Object.create(inner) as object, {
    get(_target, name, whole): unknown {
      const overridden = entries.has(name);
      const member: unknown = overridden ? entries.get(name) : Reflect.get(inner, name);
      // Bound, so that a method which uses private fields still has its own object.
      return typeof member === 'function' ? member.bind(overridden ? whole : inner) : member;
    },
  });
}

/** Not a promise, and not an instance of a class, whose methods would be overlooked. */
function isPlainObject(value: unknown): value is object {
  return (
    typeof value === 'object' && value !== null && Object.getPrototypeOf(Object.getPrototypeOf(value) ?? value) === null
  );
}
