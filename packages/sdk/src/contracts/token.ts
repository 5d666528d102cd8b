import { InvalidArgument } from '../errors.js';

/** What can be injected: a contract, one of the sdk's services, or any class of the back end's own, which is built once. */
export type Token<T> = abstract new (...dependencies: never[]) => T;

/** Makes the token that shares a contract's name. The container builds it only if the back end lacks that contract. */
export function contractToken<T>(name: string): Token<T> {
  function token(): never {
    throw new InvalidArgument(`It has no ${name} to inject.`);
  }
  Object.defineProperty(token, 'name', { value: name });
  return token as unknown as Token<T>;
}
