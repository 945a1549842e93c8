package example.classify

import android.graphics.Bitmap
import android.graphics.BitmapFactory
import android.graphics.Matrix
import androidx.test.ext.junit.runners.AndroidJUnit4
import androidx.test.platform.app.InstrumentationRegistry
import crossdeploy.runtime.Frame
import crossdeploy.runtime.Model
import org.junit.Assert.assertThrows
import org.junit.Assert.assertTrue
import org.junit.Test
import org.junit.runner.RunWith

@RunWith(AndroidJUnit4::class)
class ClassifyTest {
    private val assets = InstrumentationRegistry.getInstrumentation().targetContext.assets
    private val photo = assets.open("cat.png").use { BitmapFactory.decodeStream(it) }

    private fun assertCat(frame: Frame) {
        val label = Model.open("mobilenet").use { it.classify(frame) }
        assertTrue(label, Regex("""\b(cat|tabby)\b""").containsMatchIn(label))
    }

    @Test
    fun aCatIsACat() = assertCat(Frame.fromBitmap(photo))

    @Test
    fun aBitmapOfAnotherConfigurationIsConverted() =
        assertCat(Frame.fromBitmap(photo.copy(Bitmap.Config.RGB_565, false)))

    @Test
    fun aFrameOnItsSideIsTurnedUpright() {
        val anticlockwise = Matrix().apply { postRotate(-90f) }
        val sideways = Bitmap.createBitmap(photo, 0, 0, photo.width, photo.height, anticlockwise, false)
        assertCat(Frame.fromBitmap(sideways).withRotation(90))
    }

    @Test
    fun aClosedModelThrows() {
        val model = Model.open("mobilenet")
        model.close()
        assertThrows(IllegalStateException::class.java) { model.run() }
    }
}
