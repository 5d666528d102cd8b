import type { z } from 'zod';
import type { Page, Route } from '../../cluster/routing/routes.js';
import type { LockKey } from '../../util/keyed-lock.js';
import type { Caller } from '../api.js';
import type { ControllerCore } from '../core.js';
import type { Operation } from '../operations/operation.js';

/** How an operation runs in the process that reaches the storage. */
export interface LocalOperation<Request, Result> {
  /** What logs and errors say that it works on. */
  subject(request: Request): string;
  /** With locks, an identical retry joins the attempt under way. A read takes none. */
  locks?(request: Request): LockKey[];
  run(core: ControllerCore, request: Request, operation: Operation): Promise<Result>;
}

/** One row of the controller's table. */
export interface ControllerOperation<Request, Result> extends LocalOperation<Request, Result> {
  /** Takes the operation to the right node, for a `node`-scope back end on a cluster. There it runs locally. */
  route(...args: Parameters<Route<Request, Result>>): Promise<Result>;
  /** What that node's answer must look like. */
  readonly answer: z.ZodType<Result>;
  /** A listing's method takes its caller first. */
  readonly isListing?: true;
}

/** A row for each method of an interface. */
export type OperationTable<Api> = {
  readonly [Name in keyof Api]: Api[Name] extends () => Promise<infer Items>
    ? ControllerOperation<Page, Items> & { readonly isListing: true }
    : Api[Name] extends (request: infer Request, caller?: Caller) => Promise<infer Result>
      ? ControllerOperation<Request, Result>
      : never;
};

/** Runs one row, whatever its types. */
export type Execute = (
  name: string,
  row: ControllerOperation<unknown, unknown>,
  request: unknown,
  caller: Caller | undefined,
) => Promise<unknown>;

export function rowsOf<Api>(table: OperationTable<Api>): [string, ControllerOperation<unknown, unknown>][] {
  return Object.entries(table);
}

/** Makes an object with a method for each row. */
export function methodsOf<Api>(table: OperationTable<Api>, execute: Execute): Api {
  const methods = rowsOf(table).map(([name, row]) => [
    name,
    row.isListing
      ? async (caller?: Caller, only?: Page) => execute(name, row, { ...only }, caller)
      : async (request: unknown, caller?: Caller) => execute(name, row, request, caller),
  ]);
  // `OperationTable` has checked each row against its method.
  return Object.fromEntries(methods) as Api;
}

export function runLocally<Request, Result>(
  core: ControllerCore,
  name: string,
  row: LocalOperation<Request, Result>,
  request: Request,
  caller: Caller | undefined,
): Promise<Result> {
  const spec = { name, subject: row.subject(request), locks: row.locks?.(request), request };
  return core.operations.run(spec, caller, (operation) => row.run(core, request, operation));
}
