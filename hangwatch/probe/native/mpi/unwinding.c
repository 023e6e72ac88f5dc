/* Lets an error handler throw through the shim, with no link to libgcc_s.
 *
 * Such a link would load the system's copy early, in place of a newer one that the job's libraries
 * bring along. So the two functions that a cleanup needs are those of whoever is unwinding. */
#include "objects.h"

#include <stdlib.h>
#include <unwind.h>

typedef _Unwind_Reason_Code personality(int, _Unwind_Action, _Unwind_Exception_Class,
                                        struct _Unwind_Exception *, struct _Unwind_Context *);

static _Thread_local void (*resume)(struct _Unwind_Exception *);

_Unwind_Reason_Code __gcc_personality_v0(int version, _Unwind_Action actions,
                                         _Unwind_Exception_Class class,
                                         struct _Unwind_Exception *exception,
                                         struct _Unwind_Context *context) {
    struct object unwinder;
    if (!find_object(__builtin_return_address(0), &unwinder))
        return _URC_CONTINUE_UNWIND;
    personality *theirs = definition(&unwinder, "__gcc_personality_v0");
    resume = definition(&unwinder, "_Unwind_Resume");
    if (!theirs || !resume) /* it is linked statically, and the cleanups are passed over */
        return _URC_CONTINUE_UNWIND;
    return theirs(version, actions, class, exception, context);
}

__asm__(".hidden _Unwind_Resume"); /* its header would export it */
void _Unwind_Resume(struct _Unwind_Exception *exception) {
    resume(exception);
    abort();
}
